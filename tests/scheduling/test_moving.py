"""What may move where, and when Moorage chooses to move it. The fleet is only rows."""

import json
from datetime import timedelta

import pytest
from django.core.cache import cache
from django.db import transaction
from django.utils import timezone

from federation.models import Cluster, Link, Node, Volume
from scheduling import tasks
from scheduling.actions import states
from scheduling.actions.moving import move_workload
from scheduling.actions.quotas import set_quota
from scheduling.models import Attempt, Cause, Move, Quota
from scheduling.moves.orders import Report, orders_for
from scheduling.site.sending import launch_of
from tenants.actions.regions import set_regions_of
from tenants.errors import Conflict, Forbidden, Refused
from tenants.models import ChangeRequest
from tests.support.moves import join_up
from tests.support.rows import end, fresh, lose, run, send, where
from tests.support.world import add_cluster

pytestmark = pytest.mark.usefixtures("unscoped")


@pytest.fixture
def acme(world):
    add_cluster("amd", {"mi300x": 1})
    join_up()
    return world.customer("acme", burst=64)


def running(acme, movable="checkpoint", ago=timedelta(minutes=10), **fields):
    fields = {"cluster": "hq", "gpus": 8, "gpu_model": "h100", "time": "600"} | fields
    workload = run(acme.submit(movable=movable, **fields), ago=ago)
    if movable == "handoff":
        says(workload, 1, "working", state_bytes=10**9)
    return workload


def says(workload, number, word, **more):
    move = workload.moves.filter(ended_at=None).first()
    workload.attempts.filter(number=number).update(report={"word": word, "move": move and move.pk, **more})


def sweep():
    cache.clear()
    tasks.sweep()


def crowd(acme, waiters, **fields):
    Cluster.objects.filter(name="hq").update(queue_threshold=2)
    for _ in range(waiters):
        send(acme.submit(**{"cluster": "hq", "gpus": 8, "gpu_model": "h100"} | fields))
    sweep()


def refusal(acme, workload, to, **options):
    with pytest.raises(Conflict) as refused:
        move_workload(acme.member, workload, to, **options)
    assert (fresh(workload).state, workload.attempts.count(), Move.objects.count()) == ("running", 1, 0)
    return str(refused.value)


@pytest.mark.parametrize(
    ("latency_ms", "words"), [(101, "ms one way, and a move allows 50"), (None, "has not been measured")]
)
def test_nothing_moves_over_a_slow_or_unmeasured_link(acme, latency_ms, words):
    workload = running(acme)
    Link.objects.update(latency_ms=latency_ms)
    assert words in refusal(acme, workload, "campus")
    Link.objects.update(latency_ms=100)
    assert move_workload(acme.member, workload, "campus").to.name == "campus"


def test_nothing_moves_away_from_its_volumes_its_folder_or_its_region(world, acme):
    Volume.objects.create(name="data", path="/data", public=True).clusters.set(
        Cluster.objects.filter(name="hq")
    )
    reads = running(acme, volumes=["data"], gpus=1)
    with pytest.raises(Conflict, match="the volume data isn't mounted"):
        move_workload(acme.member, reads, "campus")
    with pytest.raises(Conflict, match="exists only on hq"):
        move_workload(acme.member, running(acme, directory="/home/me", gpus=1), "campus")
    Cluster.objects.filter(name="hq").update(region="eu")
    set_regions_of(world.staff, acme.tenant, ["eu"])
    with pytest.raises(Conflict, match="its data has to stay in eu"):
        move_workload(acme.member, running(acme, gpus=1), "campus")


def test_without_a_shared_volume_only_a_handoff_can_leave_its_cluster(acme):
    Volume.objects.all().delete()
    assert "needs a volume that both clusters mount" in refusal(acme, running(acme), "campus")
    assert move_workload(acme.member, running(acme, "handoff"), "campus").phase == "allocate"


def test_only_a_checkpoint_crosses_vendors_and_only_if_the_tenant_says_so(world, acme):
    workload, in_memory = running(acme), running(acme, "handoff")
    assert "With --cross-vendor" in refusal(acme, workload, "amd")
    assert "Only a checkpoint" in refusal(acme, in_memory, "amd", cross_vendor=True)
    assert not fresh(in_memory).cross_vendor
    with pytest.raises(Forbidden):
        move_workload(world.staff, workload, "amd", cross_vendor=True)
    assert move_workload(acme.member, workload, "amd", cross_vendor=True).destination.gpu_model == "mi300x"


def test_only_running_movable_work_moves_and_once_at_a_time(acme):
    assert "--movable" in refusal(acme, running(acme, ""), "campus")
    with pytest.raises(Conflict, match="is queued"):
        move_workload(acme.member, acme.submit(movable="checkpoint"), "campus")
    with pytest.raises(Refused, match="An array can't be moved"):
        acme.submit(movable="handoff", array="1-3")
    workload = running(acme, gpus=1)
    with pytest.raises(Forbidden):
        move_workload(acme.viewer, workload, "campus")
    move_workload(acme.admin, workload)
    with pytest.raises(Conflict, match="already moving"):
        move_workload(acme.member, workload, "campus")


def test_no_second_copy_is_sent_of_a_program_that_never_calls_the_helper(acme):
    workload = running(acme, "handoff")
    workload.attempts.update(report=None)
    move = move_workload(acme.member, workload, "campus")
    assert move.acts == []
    long_ago = timezone.now() - timedelta(days=1)
    Move.objects.update(since=long_ago, late_at=long_ago)
    sweep()
    assert "Does it call the handoff helper?" in fresh(move).reason
    assert (fresh(workload).state, workload.attempts.last().sent_at) == ("running", None)


def test_moves_that_keep_failing_cannot_double_a_quota_for_long(world, acme):
    workload = running(acme)
    move = move_workload(acme.member, workload, "campus")
    run(workload, ago=timedelta(hours=3))
    end(workload, Cause.ERROR)
    sweep()
    assert fresh(move).phase == "failed"
    with pytest.raises(Conflict, match="only staff can move"):
        move_workload(acme.member, workload, "campus")
    assert move_workload(world.staff, workload, "campus").phase == "allocate"


def test_a_move_within_a_cluster_keeps_off_the_nodes_that_it_leaves(acme):
    move = move_workload(acme.member, running(acme, gpus=1), "hq")
    assert launch_of(move.destination, move.to).exclude == ("hq-h100-1",)


def test_the_destinations_gpus_are_not_given_to_other_work_meanwhile(acme):
    running(acme)
    move_workload(acme.member, running(acme), "campus")
    assert acme.submit(gpus=8, gpu_model="h100").unplaced


def test_a_job_leaves_once_the_queue_is_over_its_threshold_and_does_not_bounce(acme):
    running(acme, "")
    workload = running(acme, "handoff")
    crowd(acme, 2)
    assert not Move.objects.exists()
    crowd(acme, 1)
    move = Move.objects.get()
    assert (move.workload, move.trigger, move.to.name) == (workload, "queue", "campus")
    assert "over its threshold of 2" in move.why

    with transaction.atomic():
        (incoming,) = states.locked_attempts([move.destination_id])
        states.end_attempt(incoming, Cause.REJECTED, "")
    sweep()
    sweep()
    assert (fresh(move).phase, Move.objects.count()) == ("failed", 1)
    Move.objects.update(ended_at=timezone.now() - timedelta(hours=1))
    sweep()
    assert Move.objects.count() == 2


@pytest.mark.parametrize("why", ["about to end", "too much state", "no help", "no room", "only the standby"])
def test_a_job_stays_when_moving_is_not_worth_it(acme, why):
    running(acme, "")
    workload = running(acme, "handoff", time="11" if why == "about to end" else "600")
    if why == "too much state":
        says(workload, 1, "working", state_bytes=10**13)
    if why == "no room":
        running(acme, "", cluster="campus", gpus=1, tier="reclaimable")
    Cluster.objects.filter(name="campus").update(standby=why == "only the standby")
    crowd(acme, 3, **{"gpus": 16, "nodes": 2} if why == "no help" else {})
    assert not Move.objects.exists()


def test_jobs_that_share_a_node_leave_together_for_one_that_needs_it_whole(acme):
    running(acme, "")
    halves = {running(acme, gpus=4), running(acme, gpus=4)}
    crowd(acme, 3)
    assert {move.workload for move in Move.objects.all()} == halves


def test_work_leaves_a_draining_cluster_or_node_unless_it_is_about_to_end(acme):
    workload, _ending = running(acme, gpus=4), running(acme, gpus=4, time="11")
    Node.objects.filter(name="hq-h100-2").update(state="draining")
    sweep()
    assert not Move.objects.exists()
    Cluster.objects.filter(name="hq").update(membership="draining")
    sweep()
    assert list(Move.objects.values_list("workload", "trigger", "to__name")) == [
        (workload.pk, "cluster_drain", "campus")
    ]


def test_a_checkpoint_that_was_preempted_goes_on_wherever_there_is_room(acme):
    workload, _ = running(acme), running(acme, "")
    end(workload, Cause.PREEMPTED)
    Node.objects.filter(name="hq-h100-1").update(state="down")
    sweep()
    assert where(workload) == ("campus", "h100")


def handed_over(acme, **fields):
    workload = running(acme, "handoff", **fields)
    move = move_workload(acme.member, workload, "campus")
    run(workload)
    sweep()
    says(workload, 2, "ready")
    Attempt.objects.update(reported_at=timezone.now())
    ChangeRequest.objects.filter(kind="policy").delete()
    sweep()
    says(workload, 1, "handed_over")
    sweep()
    assert fresh(move).phase == "resume"
    return workload, move


@pytest.mark.parametrize(("failover", "order"), [("anywhere", "work"), ("never", "abort")])
def test_a_paused_source_goes_on_after_the_destination_is_lost_only_if_it_may_run_twice(
    acme, failover, order
):
    _, move = handed_over(acme, failover=failover)
    lose("campus")
    assert fresh(move).source.order == order
    assert (move.destination.state == "superseded") == (order == "work")


def test_a_move_counts_once_against_a_quota(world, acme):
    set_quota(world.staff, acme.project, 8)
    handed_over(acme)
    assert Quota.objects.get().used == 8


def test_a_destination_that_has_taken_over_outlives_the_loss_of_the_source(acme):
    workload, move = handed_over(acme, failover="anywhere")
    says(workload, 2, "running")
    lose("hq")
    assert (fresh(move).phase, fresh(workload).state, workload.cluster.name) == ("done", "running", "campus")
    assert list(workload.attempts.values_list("state", flat=True)) == ["superseded", "running"]


def test_both_ends_get_the_same_secrets_which_no_other_move_has(acme):
    _, move = handed_over(acme)
    sent, received = (json.loads(orders_for(side, move)) for side in (move.source, move.destination))
    assert (sent["secret"], sent["tls"]) == (received["secret"], received["tls"])
    move.pk += 1
    other = json.loads(orders_for(move.source, move))
    assert other["secret"] != sent["secret"]
    assert other["tls"] != sent["tls"]


@pytest.mark.parametrize(
    "status",
    [
        b"",
        b"[]",
        b"\xff",
        b"[" * 10**5,
        b'{"peers": 3}',
        b'{"move": true, "rounds": 1e99, "pause_seconds": NaN}',
    ],
    ids=range(6),
)
def test_a_status_that_makes_no_sense_says_nothing(status):
    assert Report.read(status) == Report()
