"""One job's trouble holds up no other job's move, and leaves no source paused."""

import json
import os
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core.cache import cache
from django.utils import timezone

from federation.models import Cluster
from federation.slurm.attending import Visit, Visited, wrapper_visit
from federation.slurm.errors import Unreachable
from federation.slurm.folders import Folders
from federation.slurm.records import JobState
from federation.slurm.wrapper import WRAPPER_SOURCE
from scheduling.actions import triggering
from scheduling.actions.moving import move_workload
from scheduling.actions.stopping import give_order
from scheduling.models import Attempt, Move, Workload
from scheduling.moves.methods import MOVING
from scheduling.site import attending
from scheduling.site.ordering import write_orders
from scheduling.site.watching import record_observations
from scheduling.waits import BEING_PREEMPTED
from tenants.models import ChangeRequest
from tests.scheduling.test_moving import handed_over, running, sweep
from tests.support.move_rows import Sides
from tests.support.moves import join_up
from tests.support.rows import fresh

pytestmark = pytest.mark.usefixtures("unscoped")


@pytest.fixture
def acme(world):
    join_up()
    return world.customer("acme", burst=64)


def slurm_that_hangs_for(stuck):
    def visit(user, folders, errand):
        if folders.workload == stuck.pk:
            raise Unreachable("The wrapper gave no answer in time")
        return Visited(b'{"word": "working", "state_bytes": 7}', (), False)

    return SimpleNamespace(access=SimpleNamespace(work_root="/work"), visit=visit)


def test_a_folder_that_hangs_holds_up_no_other_jobs_orders(acme):
    stuck, other = running(acme, "handoff"), running(acme, "handoff")
    for workload in (stuck, other):
        give_order(MOVING, workload.attempts.get(), Attempt.Order.WORK)
    orders = ChangeRequest.objects.filter(kind="order").order_by("id")
    write_orders(stuck.cluster, slurm_that_hangs_for(stuck), list(orders))
    assert list(orders.values_list("state", flat=True)) == ["approved", "applied"]


@pytest.mark.parametrize("moving", [False, True])
def test_a_folder_that_hangs_does_not_keep_other_moves_from_being_read(acme, monkeypatch, moving):
    stuck, other = running(acme, "handoff", gpus=1), running(acme, "handoff", gpus=1)
    for workload in (other, *[stuck] * moving):
        move_workload(acme.member, workload, "campus")
    monkeypatch.setattr(attending, "connect", lambda cluster: slurm_that_hangs_for(stuck))
    attending.attend_moves(stuck.cluster)
    assert [w.attempts.first().report["state_bytes"] for w in (stuck, other)] == [10**9, 7]


@pytest.mark.parametrize("pipe", ["state/.moorage-fence", ".moorage/1/orders.json.new"])
def test_a_named_pipe_in_a_jobs_folder_does_not_hang_the_wrapper(tmp_path, pipe):
    folders = Folders(str(tmp_path), "w", "", 1)
    for folder in (folders.state, folders.control):
        os.makedirs(folder)
    os.mkfifo(f"{folders.own}/{pipe}")
    request = wrapper_visit(Visit(files={"orders.json": "{}"}, raise_fence=True), folders)
    argv = [sys.executable, "-I", "-S", WRAPPER_SOURCE]
    assert subprocess.run(argv, input=json.dumps(request).encode(), capture_output=True, timeout=5).stdout


def test_a_paused_source_goes_on_when_slurm_has_forgotten_the_destination(acme):
    _, move = handed_over(acme)
    for _ in range(2):
        record_observations([fresh(move).destination], {}, {}, timezone.now())
    sweep()
    assert fresh(move).source.order == "work"


def test_a_preempted_job_is_told_to_expect_its_move_even_after_one_that_failed(acme):
    workload = running(acme, "handoff")
    move_workload(acme.member, workload, "campus")
    assert Sides(workload).copy().says("source", "stayed").ends("destination").move.phase == "failed"
    workload.attempts.filter(number=1).update(reason=BEING_PREEMPTED)
    triggering.move_instead_of_preempting()
    assert (Move.objects.count(), workload.attempts.first().order) == (2, "expect")


def test_jobs_that_cannot_leave_a_draining_cluster_do_not_hide_one_that_can(acme, monkeypatch):
    monkeypatch.setattr(triggering, "TRIES_A_TURN", 1)
    jobs = [running(acme, gpus=1, **{"directory": "/home/me"} if n != 1 else {}) for n in range(3)]
    Cluster.objects.filter(name="hq").update(membership="draining")
    for _ in jobs:
        cache.delete_many([f"due:move:{pk}" for pk in Attempt.objects.values_list("pk", flat=True)])
        triggering.leave_what_drains()
    assert Move.objects.get().workload == jobs[1]


def test_a_destination_that_is_stopped_for_being_late_runs_again_even_if_slurm_restarts_the_job(acme):
    workload = running(acme)
    Workload.objects.update(restart=Workload.Restart.SLURM)
    move = move_workload(acme.member, workload, "campus")
    sides = Sides(workload).allocate().says("destination", "ready")
    workload.attempts.filter(number=1).update(signalled_at=timezone.now())
    assert sides.ends("source", "").move.phase == "resume"
    long_ago = timezone.now() - timedelta(days=1)
    Move.objects.update(since=long_ago, late_at=long_ago)
    sweep()
    late = fresh(move).destination
    nothing = dict.fromkeys(("started", "array_task", "preempted"), None) | {
        "gpus": 0,
        "billing": 0,
        "throttle": 0,
    }
    job = SimpleNamespace(state=JobState.COMPLETING, held=(), reservation="", partition="", **nothing)
    record_observations([late], {late: [job]}, {}, timezone.now())
    sides.ends("destination")
    assert fresh(workload).state == "queued"
