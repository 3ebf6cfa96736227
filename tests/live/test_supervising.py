"""The supervisor, as real processes. The privileged part is scripted, so no CRIU can ever be started."""

import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from benchmarks.handoff_rig import Job, terms, until
from tests.handoff.relay import Relay

SCRIPTED = {
    "MOORAGE_LIVE_HELPER": shlex.join([sys.executable, str(Path(__file__).parent / "scripted_keeper.py")])
}
WITHOUT_A_RULE = {"MOORAGE_LIVE_HELPER": "false"}


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(name, script="exit 99", *, marks=(), env=None, **options):
        (tmp_path / name).mkdir(exist_ok=True)
        for mark in marks:
            (tmp_path / name / mark).touch()
        arguments = ["-m", "moorage_live", "bash", "-c", script]
        jobs.append(Job(tmp_path, name, arguments, env={**SCRIPTED, **(env or {})}, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


@pytest.fixture
def move(start):
    def move(at_source=(), at_destination=(), *, env=None, tamper=None, **details):
        agreed = terms(1, **details)
        source = start("source", marks=at_source, env=env)
        destination = start("destination", marks=at_destination, receive=agreed)
        works(source)
        peers = destination.says("ready")["peers"]
        relays.extend([Relay(peers[0], tamper)] if tamper else [])
        source.order("send", **agreed, peers=relays[0].peers if tamper else peers)
        return source, destination

    relays = []
    yield move
    for relay in relays:
        relay.close()


def steps(job):
    return [int(line.split()[1]) for line in job.output().split("\n")[:-1] if line.startswith("step")]


def works(job):
    seen = len(steps(job))
    until(lambda: len(steps(job)) > seen + 1, job.output)


def verbs(job):
    return (job.folder / "verbs").read_text().split() if (job.folder / "verbs").exists() else []


def stands_still(job):
    seen = steps(job)
    time.sleep(0.5)
    return steps(job) == seen


@pytest.mark.parametrize("tls", [False, True])
def test_a_move_goes_on_in_the_destinations_log_from_the_next_step(move, tls):
    source, destination = move(tls=tls)
    destination.says("confirmed")
    status = source.says("handed_over", having="pause_seconds")
    assert (status["rounds"], status["transport"], status["state_bytes"]) == (3, "tcp", 4_096_000)
    assert (status["sent_bytes"], status["pause_bytes"]) == (1202 * 4096 + 6, 4096 + 6)
    assert status["abilities"]["why_not"] == ""
    assert (both := steps(source) + steps(destination)) == list(range(len(both)))
    destination.order("work", 1)
    assert destination.says("working")["move"] is None


@pytest.mark.parametrize(
    ("verb", "side"),
    [("copy", 0), ("freeze", 0), ("pages", 1), ("take", 1), ("give", 1), ("restore", 1)],
)
def test_a_failure_before_the_hand_over_lets_the_source_go_on(move, verb, side):
    source, destination = move(*[[f"fail-{verb}"] * (side == end) for end in (0, 1)])
    assert source.says("stayed")["error"] == "The destination failed: " * side + f"It could not {verb}."
    works(source)
    destination.says("failed")
    assert not steps(destination)
    assert destination.processes[0].poll() is None


@pytest.mark.parametrize("verb", ["copy", "freeze"])
def test_a_move_that_is_called_off_is_never_handed_over(move, verb):
    source, destination = move([f"hold-{verb}"])
    until(lambda: verb in verbs(source))
    source.order("abort", 1)
    (source.folder / f"hold-{verb}").unlink()
    assert source.says("stayed")["error"] == "The move was called off."
    works(source)
    destination.says("failed")
    assert "resume" not in verbs(destination)


def test_a_pause_that_outlasts_its_limit_is_undone(move):
    source, destination = move(at_destination=["hold-restore"], pause_seconds=3)
    assert "3 s" in source.says("stayed")["error"]
    works(source)
    (destination.folder / "hold-restore").unlink()
    destination.says("failed")
    assert not steps(destination)


def test_a_corrupted_stream_is_undone(move):
    source, destination = move(tamper=lambda count, data: b"x" * len(data) if count > 10**6 else data)
    source.says("stayed")
    works(source)
    assert "corrupted" in destination.says("failed")["error"]


def test_after_the_hand_over_only_the_order_to_work_wakes_the_source(move):
    source, destination = move(at_destination=["fail-resume"])
    destination.says("failed")
    source.order("abort", 1)
    assert stands_still(source)
    assert source.status["word"] == "handed_over"
    source.order("work", 1)
    assert source.says("stayed")["error"] == "The destination did not take over."
    works(source)


def test_a_source_that_is_cancelled_after_the_hand_over_never_wakes(move):
    source, _ = move()
    source.says("handed_over")
    source.signal(signal.SIGTERM)
    assert source.wait() == [-signal.SIGTERM]
    assert verbs(source)[-1] == "freeze"


def test_a_destination_that_does_not_fit_is_refused_before_anything_is_copied(move):
    source, _ = move(env={"KEY": "cd34"})
    assert "different keys" in source.says("stayed")["error"]
    assert "copy" not in verbs(source)


def test_a_barred_destination_stops(start, tmp_path):
    destination = start("destination", receive=terms(1), env={"MOORAGE_FENCE_TOKEN": "2"})
    destination.says("ready")
    (tmp_path / "state").mkdir()
    (tmp_path / "state/.moorage-barred-2").touch()
    assert destination.wait() == [3]


def test_a_source_that_is_started_again_after_the_hand_over_waits(move, start):
    source, _ = move()
    source.says("handed_over")
    source.kill()
    again = start("source")
    assert stands_still(again)
    assert verbs(again).count("start") == 1
    again.order("work", 1)
    assert again.says("stayed")["error"] == "The program was started again."


def test_on_a_node_that_cannot_move_it_the_program_runs_and_says_why(start):
    script = "trap 'echo warned; exit 5' USR1; echo up; while sleep 0.05; do :; done"
    job = start("source", script, env=WITHOUT_A_RULE)
    why = job.says("working")["abilities"]["why_not"]
    assert "sudo" in why
    assert job.status["abilities"]["machine"] == os.uname().machine
    job.order("send", **terms(1), peers=[])
    assert job.says("stayed")["error"] == why
    until(lambda: "up\n" in job.output())
    job.signal(signal.SIGUSR1)
    assert job.wait() == [5]
    assert job.output().endswith("warned\n")


def test_the_job_ends_by_the_signal_that_ended_its_program(start):
    assert start("source", "kill -USR2 $$", env=WITHOUT_A_RULE).wait() == [-signal.SIGUSR2]


def test_a_destination_that_cannot_receive_starts_nothing(start, tmp_path):
    job = start("destination", "touch started", receive=terms(1), env=WITHOUT_A_RULE)
    assert (job.says("failed")["move"], "sudo" in job.status["error"]) == (1, True)
    job.signal(signal.SIGTERM)
    assert job.wait() == [-signal.SIGTERM]
    assert not (tmp_path / "started").exists()
