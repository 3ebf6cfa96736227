"""Handoff and checkpoint between two real clusters. The test plays the workers, so it can stop anywhere."""

import hashlib
import shlex
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import transaction
from django.utils import timezone

from federation.credentials import connect
from federation.models import Link
from scheduling.actions.evicting import evict
from scheduling.actions.moving import move_workload
from scheduling.actions.policy import set_tier_times
from scheduling.actions.quotas import set_quota
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Move, Share
from scheduling.output import read_output
from scheduling.site.applying import apply_requests
from tenants.models import ChangeRequest, UsageRow
from tenants.tiers import Tier
from tests.support import stack
from tests.support.moves import HANDOFF, Mover, checkpointing, join_up
from tests.support.waiting import until


@pytest.fixture
def pair(lab, monkeypatch):
    def ask(attempt, stream, task, offset, limit):
        driver = connect(attempt.cluster)
        return driver.read_log(attempt.unix_user, attempt.log_path(stream, task), offset, limit)

    monkeypatch.setattr("scheduling.output._ask", ask)  # no worker is there to answer
    lab.join("twin")
    with stack.open_folder() as root:
        (root / "state").mkdir()
        (root / "state").chmod(0o1733)
        join_up(root)
        with lab:  # its jobs must be gone before the folder that they write to
            yield lab


def make_overdue(move):
    long_ago = timezone.now() - timedelta(days=1)
    Move.objects.filter(pk=move.pk).update(since=long_ago, late_at=long_ago)


def test_a_handoff_at_the_edge_of_its_quota_loses_no_step_and_keeps_one_log(pair):
    acme = pair.customer(burst=2, agree=False)
    set_quota(pair.staff, acme.project, 2)
    pair.agree()
    job = Mover(pair, acme, "handoff", HANDOFF, gpus=2)
    waiter = acme.submit(cluster="lab", gpus=2)

    job.move(by=pair.staff)
    move = job.phase("done")
    assert (move.encrypted, move.sent_bytes >= move.state_bytes >= 1 << 20) == (True, True)
    assert move.pause_bytes < move.state_bytes or move.rounds == 0
    assert move.pause_seconds > 0
    job.progresses(2)
    assert (job.workload.cluster.name, job.attempts()) == ("twin", [("lab", "moved"), ("twin", "running")])
    pair.until(lambda: sum(s.held for s in Share.objects.exclude(quota=None)) == 2000, "the loan to end")
    waiter.refresh_from_db()
    assert waiter.state == "queued"
    assert (job.state / ".moorage-fence").read_text() == "2\n"
    cancel_workload(acme.member, waiter)
    pair.reach(waiter, "cancelled")

    Link.objects.update(trusted=True, fabric="127.0.0.0/8")
    job.move("lab")
    assert not job.phase("done").encrypted
    job.finish()
    steps, digest = job.steps(), bytes(32)
    for number, (_, step, weights) in enumerate(steps):
        digest = hashlib.sha256(digest).digest()
        assert (step, weights) == (number, digest.hex())
    log = "".join(f"step {number}\n" for number in range(len(steps)))
    assert read_output(job.workload).text == log
    assert read_output(job.workload, offset=-len(log) + 7).text == log[7:]
    refunded = UsageRow.objects.filter(meter="refunded_gpu_seconds")
    assert set(refunded.values_list("cluster", flat=True)) == {"twin"}  # staff chose only the first


@pytest.mark.parametrize("phase", ["prepare", "copy", "confirm"])
def test_the_source_works_on_when_the_destination_is_killed(pair, phase):
    job = Mover(pair, pair.customer(), "handoff", HANDOFF)
    hold = {"prepare": "start-2", "copy": "step-1", "confirm": "step-2"}[phase]
    job.hold(hold)
    job.move()
    job.phase(*[phase, "pause"] if phase == "copy" else [phase])
    pair.until((job.state / "pid-2").exists, "the destination's program to start")
    job.kill(2)
    job.phase("undo", "failed")
    job.release(hold)
    assert "destination" in job.phase("failed").reason
    job.progresses(1)
    job.finish()
    assert job.attempts() == [("lab", "succeeded"), ("twin", "failed")]
    assert job.each_step_was_made_once()


@pytest.mark.parametrize(
    ("phase", "ends", "state"), [("prepare", "failed", "failed"), ("confirm", "done", "running")]
)
def test_killing_the_source_ends_the_workload_only_before_the_handover(pair, phase, ends, state):
    job = Mover(pair, pair.customer(), "handoff", HANDOFF)
    hold = {"prepare": "start-2", "confirm": "step-2"}[phase]
    job.hold(hold)
    job.move()
    job.phase(phase)
    job.kill(1)
    job.phase(ends)
    assert job.workload.state == state
    job.release(hold)
    if state == "running":
        job.progresses(2)
    assert job.each_step_was_made_once()


def test_a_broken_link_leaves_the_source_at_work(pair):
    job = Mover(pair, pair.customer(), "handoff", HANDOFF)
    job.move()
    job.phase("copy")
    report = job.last.destination.report | {"peers": [["127.0.0.1", stack.free_ports()]], "final": True}
    job.workload.attempts.filter(number=2).update(report=report)
    assert job.phase("failed").reason.startswith("The source gave up.")
    job.progresses(1)
    assert job.each_step_was_made_once()


def test_with_no_worker_a_handoff_that_was_ordered_goes_through_and_is_found_later(pair):
    job = Mover(pair, pair.customer(), "handoff", HANDOFF)
    job.move()
    job.phase("copy")
    apply_requests(pair.cluster, "order")
    until(lambda: job.steps()[-1][0] == 2, "the destination to work")
    # As if the worker had died before it recorded the order.
    ChangeRequest.objects.filter(kind="order").update(state="applying")
    Move.objects.update(since=timezone.now() - timedelta(days=1))
    job.phase("done")
    assert job.each_step_was_made_once()


def test_cancelling_in_the_middle_of_a_move_stops_both_sides(pair):
    acme = pair.customer()
    job = Mover(pair, acme, "handoff", HANDOFF)
    job.hold("step-2")
    job.move()
    job.phase("confirm")
    cancel_workload(acme.member, job.workload)
    pair.reach(job.workload, "cancelled")
    assert job.phase("failed").reason == "The workload was cancelled."
    assert job.attempts() == [("lab", "cancelled"), ("twin", "cancelled")]


@pytest.mark.parametrize("room", [True, False])
def test_a_handoff_job_that_is_preempted_moves_if_there_is_room_and_otherwise_saves(pair, room):
    set_tier_times(pair.staff, Tier.RECLAIMABLE, grace_seconds=120)
    acme, urgent = pair.customer(agree=False), pair.customer("urgent", burst=16)
    job = Mover(pair, acme, "handoff", HANDOFF, gpus=8, tier="reclaimable")
    if not room:
        Link.objects.update(latency_ms=200)
    stronger = urgent.submit(cluster="lab", gpus=16, nodes=2, gpu_model="h100")
    pair.reach(stronger, "running")
    if room:
        assert job.phase("done").trigger == "preemption"
    else:
        cancel_workload(urgent.member, stronger)
    job.progresses(2, or_later=not room)
    assert job.attempts()[0] == ("lab", "moved" if room else "preempted")
    assert job.each_step_was_made_once()


def test_guaranteed_work_that_fills_its_commitment_leaves_a_draining_node(pair, settings):
    settings.MOVE_COOL_DOWN_SECONDS = 0
    acme = pair.customer(reserved={"h100": 8})
    job = Mover(pair, acme, "handoff", HANDOFF, gpus=8, tier="guaranteed")
    (node,) = job.workload.attempts.get().nodes
    pair.run("scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=fan")
    try:
        move = job.phase("done")
    finally:
        pair.run("scontrol", "update", f"NodeName={node}", "State=RESUME")
    assert (move.trigger, move.to.name, move.why) == ("node_drain", "lab", f"{node} is draining.")
    job.progresses(2)
    assert job.each_step_was_made_once()
    limit = ("show", "qos", pair.qos(acme, "guaranteed"), "format=GrpTRES")
    pair.until(lambda: "billing=8000" in pair.sacctmgr(*limit), "the commitment to be what it was")


@pytest.mark.parametrize(
    "script",
    [
        checkpointing(),
        checkpointing("#SBATCH --signal=B:SIGUSR2@90", "USR2", "exit 3"),
        # As Lightning and submitit do: from inside the program, where Moorage can't foresee it.
        checkpointing(then="s=scontrol; $s requeue $SLURM_JOB_ID; sleep 600"),
    ],
    ids=["exits", "its own signal", "requeues itself"],
)
def test_a_checkpoint_saves_on_its_signal_and_starts_again_at_the_destination(pair, script):
    job = Mover(pair, pair.customer(), "checkpoint", script)
    job.move()
    assert job.phase("done").pause_seconds > 0
    job.progresses(2)
    job.finish()
    assert job.attempts() == [("lab", "moved"), ("twin", "succeeded")]
    assert job.each_step_was_made_once()
    lines = [line for line in read_output(job.workload).text.splitlines() if line.startswith("step")]
    assert lines == [f"step {step}" for _, step in job.steps()]


def test_a_signal_without_b_goes_to_the_steps_as_lightning_expects(pair):
    inner = checkpointing().split("\n", 2)[2]
    script = f"#!/bin/bash\n#SBATCH --signal=SIGUSR1@90\nsrun bash -c {shlex.quote(inner)}\n"
    job = Mover(pair, pair.customer(), "checkpoint", script)
    job.move()
    job.phase("done")
    job.progresses(2)
    assert job.each_step_was_made_once()


def test_a_job_that_does_not_save_in_time_keeps_running_and_a_late_save_does_not_end_it(pair):
    job = Mover(pair, pair.customer(), "checkpoint", checkpointing())
    job.hold("save")
    job.move()
    job.phase("pause")
    pair.until(lambda: job.workload.attempts.first().signalled_at, "the signal")
    make_overdue(job.last)
    assert job.phase("failed").reason == "It did not save and stop in time."
    job.progresses(1)

    job.release("save")
    job.progresses(3)
    assert job.attempts() == [("lab", "preempted"), ("twin", "cancelled"), ("lab", "running")]
    assert job.each_step_was_made_once()


def test_a_job_that_ignores_the_signal_and_later_finishes_is_not_run_again(pair):
    acme = pair.customer()
    script = "#!/bin/bash\ntrap '' USR1\ntouch ready\nuntil [ -e finish ]; do sleep 0.1; done\n"
    workload = pair.reach(acme.submit(script=script, cluster="lab", gpus=1, movable="checkpoint"), "running")
    folder = Path(workload.attempts.get().directory)
    until((folder / "ready").exists, "its trap")
    move = move_workload(acme.member, workload, "twin")
    pair.until(lambda: workload.attempts.first().signalled_at, "the signal")
    make_overdue(move)
    pair.reach(workload, "running")
    (folder / "finish").touch()
    assert pair.reach(workload, "succeeded").attempts.count() == 2


def test_a_checkpoint_whose_destination_dies_while_it_saves_starts_again_from_what_it_saved(pair):
    job = Mover(pair, pair.customer(), "checkpoint", checkpointing())
    job.hold("save")
    job.move()
    incoming = job.phase("pause").destination
    pair.run("scancel", str(incoming.slurm_job_id), on="twin")
    pair.until(lambda: job.attempts()[1] == ("twin", "cancelled"), "the destination's end")
    job.release("save")
    job.phase("failed")
    job.progresses(3, or_later=True)
    assert job.each_step_was_made_once()


def test_an_evicted_handoff_saves_within_its_grace_time_and_loses_no_step(pair):
    set_tier_times(pair.staff, Tier.FLEXIBLE, grace_seconds=600)
    job = Mover(pair, pair.customer(), "handoff", HANDOFF)
    with transaction.atomic():
        evict(pair.staff, {job.workload.attempts.get().pk: 1}, "It was in the way.")
    job.progresses(2)
    assert ([state for _, state in job.attempts()], job.each_step_was_made_once()) == (
        ["preempted", "running"],
        True,
    )
