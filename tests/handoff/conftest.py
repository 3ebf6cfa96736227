import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.handoff_rig import CHECKOUT, Job, until
from moorage_handoff.capturing import Capture
from moorage_handoff.saves import Saves

PROGRAM = Path(__file__).with_name("program.py")


class Site:
    """Runs attempts of one workload, and reads the log of steps that they share."""

    def __init__(self, home):
        self.home, self.jobs = home, []

    def start(self, name, *arguments, program=PROGRAM, **options):
        self.jobs.append(Job(self.home, name, [program, *arguments], **options))
        return self.jobs[-1]

    def log(self, rank=0):
        path = self.home / f"steps-{rank}"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(int(step), name) for step, name in map(str.split, lines)]

    def steps_of(self, job, rank=0):
        return [step for step, name in self.log(rank) if name == job.name]

    def works(self, job):
        for rank in range(len(job.processes)):
            goal = len(self.steps_of(job, rank)) + 3
            until(lambda rank=rank, goal=goal: len(self.steps_of(job, rank)) >= goal, job.output)

    def stands_still(self, job):
        before = self.steps_of(job)
        time.sleep(0.3)
        return self.steps_of(job) == before and job.processes[0].poll() is None

    def saves(self):
        return sorted((self.home / "state" / "handoff").glob("*-step-*"))

    def finish(self, job, *arguments, each_step_once=True):
        """Ends the job, and checks that it has the result of an undisturbed run of as many steps."""
        self.works(job)
        (self.home / "finish").touch()
        assert set(job.wait()) == {0}, job.output()
        (self.home / "plain").mkdir()
        for rank in range(len(job.processes)):
            result = job.output(rank).splitlines()[-1]
            steps = result.split()[1]
            plain = subprocess.check_output(
                [sys.executable, PROGRAM, "--steps", steps, *arguments],
                cwd=self.home / "plain",
                env={"PYTHONPATH": str(CHECKOUT), "RANK": str(rank), "WORLD_SIZE": str(len(job.processes))},
                text=True,
            )
            assert result == plain.strip()
            if each_step_once:
                assert [step for step, _ in self.log(rank)] == list(range(int(steps)))


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    for job in site.jobs:
        job.kill()


@pytest.fixture
def carry(tmp_path):
    """Takes the state of some objects to others, by way of a save."""

    def carry(source, destination, between=lambda: None):
        saves = Saves(tmp_path)
        name = saves.begin()
        saves.write(name, 0, 1, Capture(source), 7)
        between()
        assert saves.load(name, 0, destination) == 7

    return carry
