"""The replace method on rows. test_moving_on_slurm.py has it under real requests."""

from datetime import timedelta

import pytest
from django.core.cache import cache
from django.db.models import F
from django.utils import timezone

from federation.models import Cluster, Link, Node, Volume
from inference.actions.endpoints import create_model, retire_endpoint
from inference.actions.moving import move_endpoint
from inference.actions.replicas import UNDRAINED, move
from inference.actions.services import update_service
from inference.counters import redis
from inference.gateway import names
from inference.models import Key, Replica
from scheduling import tasks
from scheduling.actions.moving import move_workload
from scheduling.actions.quotas import set_quota
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Move
from scheduling.site.sending import launch_of
from tenants.errors import Conflict, Forbidden
from tenants.models import Tenant
from tests.support import configs, rows
from tests.support.moves import join_up
from tests.support.replica_moves import (
    STATEFUL,
    answer,
    begun,
    outcome,
    overdue,
    scaled,
    service_of,
    start,
    started_on_hq,
    stop,
)
from tests.support.serving import live, make_ready, report

pytestmark = pytest.mark.usefixtures("unscoped")
either_kind = pytest.mark.parametrize("kind", [{}, STATEFUL], ids=["stateless", "stateful"])


@pytest.fixture
def acme(world):
    join_up()
    report()
    return world.customer("acme")


def test_a_replica_serves_until_its_successor_does_and_is_not_sent_back(acme, world):
    set_quota(world.staff, acme.tenant, 1)
    service, moving, old, new = begun(acme, cluster="hq")
    assert (moving.method, moving.trigger, moving.destination.relieves) == ("replace", "user", moving.source)
    assert (new.workload.tier, moving.destination.overlap_until) == ("flexible", None)
    assert Key.objects.filter(workload=new.workload).exists()
    assert scaled(service) == [("ready", "hq"), ("pending", "campus")]
    start(new)
    assert scaled(service) == [("ready", "hq"), ("starting", "campus")]
    assert (outcome(moving), service.cluster.name) == (("prepare", ""), "hq")

    answer(new)
    redis().hset(names.LOAD, old.pk, 1)
    assert scaled(service) == [("draining", "hq"), ("ready", "campus")]
    assert (outcome(moving), rows.fresh(old.workload).cancelled_by) == (("release", ""), "")
    report()
    redis().hdel(names.LOAD, old.pk)
    scaled(service)
    stop(old)
    assert scaled(service) == scaled(service) == [("ready", "campus")]
    assert (outcome(moving), moving.pause_seconds, service.cluster.name) == (("done", ""), 0, "campus")
    assert (Replica.objects.count(), live(service)[0].replaces) == (2, None)


@pytest.mark.parametrize("there_and_back", [["campus"], ["campus", "hq"]])
def test_later_replicas_start_where_the_last_move_went(acme, there_and_back):
    service = service_of(acme)
    for to in there_and_back:
        move_endpoint(acme.admin, service, to)
        old, new = live(service)
        make_ready(new)
        scaled(service)
        stop(old)
        scaled(service)
    update_service(acme.admin, service, cpus=2)
    assert scaled(service) == [("ready", to), ("pending", to)]


def test_a_model_moves_to_other_gpus_in_a_group_of_another_size(acme, world):
    settings = {"source": "org/large", "config": configs.LLAMA_70B, "min_replicas": 1, "tier": "reclaimable"}
    model = started_on_hq(create_model(world.staff, "large", **settings))
    Node.objects.filter(cluster__name="campus", gpu_model="h100").delete()
    (old,) = live(model)
    moving = move_workload(world.staff, old.workload, "campus")
    assert (moving.destination.gpu_model, moving.destination.gpus) == ("l40s", 4)
    assert moving.destination.overlap_until > timezone.now()
    make_ready(live(model)[1])
    scaled(model)
    stop(old)
    assert scaled(model) == [("ready", "campus")]
    assert rows.fresh(moving.destination).overlap_until == rows.fresh(moving.source).ended_at


def test_a_move_within_a_cluster_keeps_the_successor_off_the_sources_node(acme):
    service = service_of(acme, cluster="hq")
    moving = move_workload(acme.admin, live(service)[0].workload)
    assert launch_of(moving.destination, moving.to).exclude == ("hq-h100-1",)


@either_kind
@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("fate", ["dies", "is cancelled", "is late", "is lost"])
def test_the_source_serves_on_when_its_successor(acme, kind, started, fate):
    service, moving, old, new = begun(acme, cluster="hq", **kind)
    if started:
        start(new)
        move(new, UNDRAINED, phase="starting")
    else:
        rows.send(new.workload)
    scaled(service)
    match fate:
        case "dies":
            rows.end(new.workload, "error")
        case "is cancelled":
            cancel_workload(acme.admin, new.workload)
        case "is late":
            overdue()
        case "is lost":
            rows.lose("campus")
    scaled(service)
    tasks.sweep()
    if not rows.fresh(new.workload).finished:
        stop(new)
    assert scaled(service) == [("ready", "hq")]
    phase, reason = outcome(moving)
    said = {"dies": "job ended", "is cancelled": "cancelled by", "is late": "in time", "is lost": "was lost"}
    assert (phase, said[fate] in reason) == ("failed", True), reason
    assert (live(service), service.cluster.name, service.failures, service.reason) == ([old], "hq", 0, "")


@either_kind
def test_a_successor_that_has_started_takes_over_from_a_source_that_dies(acme, kind):
    service, moving, old, new = begun(acme, **kind)
    start(new)
    rows.end(old.workload, "node_failure")
    assert scaled(service) == [("starting", "campus")]
    answer(new)
    assert (scaled(service), outcome(moving)) == ([("ready", "campus")], ("done", ""))


@either_kind
def test_a_source_that_dies_is_not_made_up_for_by_a_successor_that_still_waits(acme, kind):
    service, moving, old, new = begun(acme, **kind)
    rows.end(old.workload, "node_failure")
    scaled(service)
    scaled(service)
    assert outcome(moving)[0] == "failed"
    assert [(replica.state, replica == new) for replica in live(service)] == [("pending", False)]


@either_kind
@pytest.mark.parametrize("how", ["cancelled", "retired"])
def test_the_successor_stops_with_a_source_that_is(acme, kind, how):
    service, moving, old, new = begun(acme, **kind)
    start(new)
    move(new, UNDRAINED, phase="starting")
    if how == "cancelled":
        cancel_workload(acme.admin, old.workload)
    else:
        retire_endpoint(acme.admin, service)
    scaled(service)
    scaled(service)
    stop(old)
    stop(new)
    assert len(scaled(service)) == (how == "cancelled")
    assert outcome(moving)[0] == "failed"


def test_a_move_that_is_not_allowed_changes_nothing(acme, world):
    service = service_of(acme, cluster="hq", min_replicas=2, volumes=["shared"])
    workload = live(service)[0].workload

    def refused(why, action=move_endpoint, what=service, to="campus"):
        with pytest.raises(Conflict, match=why):
            action(acme.admin, what, to)
        assert (Move.objects.count(), Replica.objects.count()) == (0, 2)

    with pytest.raises(Forbidden):
        move_endpoint(acme.member, service, "campus")
    refused("already on hq", to="hq")
    refused("is kept to hq", move_workload, workload)
    Link.objects.update(latency_ms=120)
    refused("60 ms one way")
    Link.objects.update(latency_ms=1)
    Volume.objects.get().clusters.remove(Cluster.objects.get(name="campus"))
    refused("can't move to campus.*shared")
    Volume.objects.get().clusters.add(Cluster.objects.get(name="campus"))
    Cluster.objects.filter(name="hq").update(region="eu")
    Tenant.objects.update(regions=["eu"])
    refused("can't move to campus")
    Tenant.objects.update(regions=[])

    assert len(move_endpoint(acme.admin, service, "campus")) == 2
    with pytest.raises(Conflict, match="already moving"):
        move_endpoint(acme.admin, service, "campus")
    first, second = live(service)[2:]
    make_ready(first)
    assert sorted(state for state, _ in scaled(service)) == ["draining", "pending", "ready", "ready"]
    with pytest.raises(Conflict, match="still taking over"):
        move_workload(acme.admin, first.workload, "campus")
    make_ready(second)
    assert scaled(service) == [("draining", "hq")] * 2 + [("ready", "campus")] * 2


def test_a_public_model_stays_in_the_region_that_its_tenants_rely_on(acme, world):
    Cluster.objects.filter(name="hq").update(region="eu")
    settings = {"source": "org/small", "config": configs.SMOLLM2, "min_replicas": 1, "cluster": "hq"}
    model = started_on_hq(create_model(world.staff, "small", **settings))
    with pytest.raises(Conflict, match="for its region"):
        move_endpoint(world.staff, model, "campus")


@either_kind
def test_a_replica_leaves_a_draining_node_and_rests_after_a_failure(acme, kind):
    service = service_of(acme, **kind)
    Node.objects.filter(name="hq-h100-1").update(state="draining")
    assert [state for state, _ in scaled(service)] == ["ready", "pending"]
    moving = Move.objects.get()
    assert (moving.trigger, moving.why) == ("node_drain", "hq-h100-1 is draining.")
    rows.end(live(service)[1].workload, "node_failure")
    scaled(service)
    cache.clear()
    report()
    assert (scaled(service), Move.objects.count()) == ([("ready", "hq")], 1)
    Move.objects.update(ended_at=F("ended_at") - timedelta(hours=1))
    assert (len(scaled(service)), Move.objects.count()) == (2, 2)


@either_kind
@pytest.mark.parametrize("linked", [True, False])
def test_a_draining_cluster_is_left_by_a_move_or_else_by_a_plain_successor(acme, kind, linked):
    service = service_of(acme, **kind)
    Link.objects.update(latency_ms=1 if linked else None)
    Cluster.objects.filter(name="hq").update(membership="draining")
    successor = [("pending", "campus")] if linked or not kind else []
    assert scaled(service) == [("ready", "hq"), *successor]
    assert list(Move.objects.values_list("trigger", flat=True)) == ["cluster_drain"] * linked
    Link.objects.update(latency_ms=1)
    cache.clear()
    assert scaled(service) == [("ready", "hq"), ("pending", "campus")]
