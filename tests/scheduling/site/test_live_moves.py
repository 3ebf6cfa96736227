"""Live moves between two clusters whose nodes are QEMU guests, with real Slurm and real CRIU."""

import hashlib
import re
from contextlib import contextmanager
from datetime import timedelta
from itertools import groupby

import pytest
from django.core.cache import cache
from django.utils import timezone

from federation.credentials import connect
from federation.models import Node
from federation.provisioning import live
from scheduling.actions.moving import move_workload
from scheduling.models import Move
from scheduling.moves.orders import Report
from scheduling.output import read_output
from tenants.errors import Conflict
from tests.support.guest_slurm import slurm_in_guests
from tests.support.guests import needs_guests
from tests.support.lab import Lab
from tests.support.moves import join_up
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, needs_guests, pytest.mark.timeout(1800), pytest.mark.xdist_group("guests")]

# It knows nothing of Moorage. Its memory is random, so that no restart could make it again.
SCRIPT = """#!/bin/bash
seq 100000 >numbers
python3 -u - <<'PROGRAM'
import hashlib, os, time

memory = bytearray(os.urandom(1 << 20) * MEGABYTES)
numbers, steps, chain = open("numbers", "rb", buffering=0), open("steps", "a", buffering=1), bytes(32)
print("began with", hashlib.sha256(memory).hexdigest())
while not os.path.exists("finish"):
    number = numbers.readline()
    chain = hashlib.sha256(chain + number).digest()
    print(int(number), os.uname().nodename, chain.hex(), file=steps)
    print("step", int(number))
    time.sleep(0.2)
print("ended with", hashlib.sha256(memory).hexdigest())
raise SystemExit(7)
PROGRAM
echo "the shell saw $?"
"""
KILLED = "destination's job ended|The program has ended|link"  # by whichever side Moorage hears first


@pytest.fixture(scope="module")
def sites():
    with slurm_in_guests() as running:
        yield running


@pytest.fixture
def pair(db, sites, sshd, unscoped, settings, tmp_path, monkeypatch):
    def ask(attempt, stream, task, offset, limit):
        driver = connect(attempt.cluster)
        return driver.read_log(attempt.unix_user, attempt.log_path(stream, task), offset, limit)

    monkeypatch.setattr("scheduling.output._ask", ask)  # no worker is there to answer
    cache.clear()
    settings.SECRETS_DIR = str(tmp_path)
    with Lab(sites.clusters, tmp_path, sshd.access | sites.access) as lab:
        lab.join("twin")
        join_up(sites.volume)
        yield lab


class Program:
    def __init__(self, lab, sites, megabytes):
        self.lab, self.guests, self.customer = lab, sites.guests, lab.customer()
        script = SCRIPT.replace("MEGABYTES", str(megabytes))
        self.workload = self.customer.submit(script=script, movable="live", cluster="lab", gpus=0)
        self.state = sites.volume / "state" / self.workload.pk
        self.runs_on("lab")
        self.wait(lambda: Report.of(self.workload.attempts.get()).abilities, "its node to be probed")

    def wait(self, condition, what):
        return until(lambda: self.lab.step() or condition(), what, explain=self.explain, pause=2, seconds=300)

    def explain(self):
        attempts = self.workload.attempts.values_list("number", "state", "reason", "order", "report")
        moves = self.workload.moves.values_list("phase", "acts", "reason")
        return f"{list(attempts)} {list(moves)} {read_output(self.workload).text[-1000:]}"

    def steps(self):
        text = (self.state / "steps").read_text() if (self.state / "steps").exists() else ""
        return [line.split() for line in text.splitlines(keepends=True) if line.endswith("\n")]

    def runs_on(self, cluster):
        before, host = len(self.steps()), self.guests[cluster].name
        self.wait(
            lambda: len(steps := self.steps()) > before + 2 and steps[-1][1] == host, f"steps on {host}"
        )
        assert self.lab.reach(self.workload, "running").cluster.name == cluster

    def move(self, to="twin"):
        return move_workload(self.customer.member, self.workload, to)

    def phase(self, phase):
        def there():
            move = self.workload.moves.last()
            assert move.phase == phase or not move.ended_at, self.explain()
            return move.phase == phase and move

        return self.wait(there, f"the move to be in {phase}")

    def finish(self):
        """Returns its log, having checked that its memory and its shell came through."""
        (self.state / "finish").touch()
        self.lab.reach(self.workload, "succeeded")
        log = read_output(self.workload).text.splitlines()
        assert log[-2:] == [log[0].replace("began", "ended"), "the shell saw 7"]
        return log

    def made_each_step_once(self, only_on=""):
        chain, steps = bytes(32), [step for step in self.steps() if only_on in ("", step[1])]
        for expected, (number, _, digest) in enumerate(steps, 1):
            chain = hashlib.sha256(chain + b"%d\n" % expected).digest()
            assert (int(number), digest) == (expected, chain.hex())


def make_overdue(move):
    long_ago = timezone.now() - timedelta(days=1)
    Move.objects.filter(pk=move.pk).update(since=long_ago, late_at=long_ago)


@contextmanager
def held(guest, verb, *, after=False):
    """CRIU waits in place of that step, or after it, and fails when the block is left."""
    first = '/usr/sbin/criu "$@";' * after
    wait = f"{first} : >/run/held; read -r _ </run/hold; exit 1"
    shim = f'#!/bin/sh\ncase " $* " in *" {verb} "*) {wait} ;; esac\nexec /usr/sbin/criu "$@"\n'
    guest.run("mkfifo /run/hold")
    guest.write("/usr/local/sbin/criu", shim, mode=0o755)
    try:
        yield
    finally:
        guest.run("rm /usr/local/sbin/criu; echo 1<>/run/hold; rm -f /run/hold /run/held")


def test_an_unchanged_program_moves_live_and_back_with_its_memory_and_open_files(pair, sites):
    job = Program(pair, sites, megabytes=32)
    for to in "twin", "lab":
        job.move(to)
        move = job.phase("done")
        assert (move.method, move.transport, move.encrypted, move.rounds > 0) == ("live", "tcp", True, True)
        assert move.sent_bytes > 32 << 20 > 4 * move.pause_bytes
        assert move.pause_seconds > 0
        job.runs_on(to)
    log = job.finish()
    job.made_each_step_once()
    assert [host for host, _ in groupby(host for _, host, _ in job.steps())] == ["g1", "g2", "g1"]
    assert log[1:-2] == [f"step {number}" for number, *_ in job.steps()]
    attempts = list(job.workload.attempts.values_list("cluster__name", "state"))
    assert attempts == [("lab", "moved"), ("twin", "moved"), ("lab", "succeeded")]


def with_no_room(job):
    job.move()
    job.lab.run("scontrol", "update", "NodeName=twin-1", "State=DRAIN", "Reason=test", on="twin")
    try:
        job.wait(lambda: job.workload.attempts.last().slurm_job_id, "its job to be queued")
        make_overdue(job.phase("allocate"))
        job.phase("failed")
    finally:
        job.lab.run("scontrol", "update", "NodeName=twin-1", "State=RESUME", on="twin")
    job.wait(lambda: not Node.objects.exclude(state="up").exists(), "the node to return")
    return "no room in time"


def with_another_key(job):
    key = job.guests["twin"].read(live.KEY)
    job.guests["twin"].write(live.KEY, live.new_key(), mode=0o600)
    try:
        job.move()
        assert "disturb" not in job.phase("failed").acts
    finally:
        job.guests["twin"].write(live.KEY, key, mode=0o600)
    return "another /etc/moorage/live.key"


def with_the_destination_killed(job):
    with held(job.guests["lab"], "pre-dump", after=True):
        job.move()
        destination = job.phase("copy").destination
        job.wait(lambda: job.workload.moves.last().transport, "the two to connect")
        job.lab.run("scancel", "--signal=KILL", "--full", str(destination.slurm_job_id), on="twin")
        job.phase("undo")
    return KILLED


def with_a_restore_that_fails(job):
    with held(job.guests["twin"], "swrk"):  # a destination uses CRIU's RPC only to restore
        job.move()
        job.phase("pause")
        job.wait(lambda: job.guests["twin"].run("ls /run/held", check=False), "the restore")
    return "CRIU's restore failed"


def with_a_destination_that_cannot_write(job):
    """It never runs the program without having said that it does."""
    job.move()
    destination = job.phase("copy").destination
    (control,) = job.lab.daemons["twin"].conf.work_root.glob(
        f"{job.workload.pk}/.moorage/{destination.number}"
    )
    control.chmod(0o500)
    make_overdue(job.phase("resume"))
    return "did not take over in time"


def with_the_program_dead_there(job):
    with held(job.guests["twin"], "lazy-pages", after=True):
        job.move()
        destination = job.phase("confirm").destination
        job.lab.run("scancel", "--signal=KILL", "--full", str(destination.slurm_job_id), on="twin")
        job.phase("failed")
    return KILLED


FAULTS = {
    "allocate": with_no_room,
    "prepare": with_another_key,
    "copy": with_the_destination_killed,
    "pause": with_a_restore_that_fails,
    "resume": with_a_destination_that_cannot_write,
    "confirm": with_the_program_dead_there,
}


def test_a_live_move_that_fails_in_any_phase_leaves_the_program_running_at_its_source(pair, sites):
    job = Program(pair, sites, megabytes=4)
    for phase, fail in FAULTS.items():
        words = fail(job)
        move = job.phase("failed")
        assert [seen for seen, _ in move.phases[-3:]] == [phase, "undo", "failed"], move.reason
        assert re.search(words, move.reason)
        job.runs_on("lab")
        # Only a destination that had begun to work can have made steps, which the source then makes again.
        job.made_each_step_once(only_on="g1" if phase == "confirm" else "")
    job.move()
    job.phase("done")
    job.runs_on("twin")
    job.finish()


def test_on_a_node_without_the_helper_it_runs_and_a_live_move_is_refused(pair, sites):
    sites.guests["lab"].run(f"mv {live.HELPER} /root")
    try:
        job = Program(pair, sites, megabytes=1)
    finally:
        sites.guests["lab"].run(f"mv /root/moorage-live {live.HELPER}")
    with pytest.raises(Conflict, match=f"has no {live.HELPER}"):
        job.move()
    job.finish()
