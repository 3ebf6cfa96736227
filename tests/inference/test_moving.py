"""The replace method on rows. test_moving_on_slurm.py has it under real requests."""

from datetime import timedelta

import pytest
from django.core.cache import cache
from django.db.models import F
from django.utils import timezone

from federation.models import Cluster, Link, Node, Volume
from inference.actions.endpoints import create_model, retire_endpoint
from inference.actions.moving import move_endpoint
from inference.actions.replicas import UNDRAINED, move, start_replica
from inference.actions.scaling import scale
from inference.actions.services import create_service, update_service
from inference.counters import redis
from inference.gateway import names
from inference.models import Endpoint, Key, Replica
from inference.reading.room import Room
from scheduling import tasks
from scheduling.actions.moving import move_workload
from scheduling.actions.quotas import set_quota
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Attempt, Move, Workload
from scheduling.reading.fleet import Fleet
from scheduling.site.sending import launch_of
from tenants.access import Actor
from tenants.actions.members import set_role
from tenants.admin.cells import page_url
from tenants.errors import Conflict, Forbidden, Refused, Unavailable
from tenants.models import ChangeRequest, Tenant
from tenants.tiers import Tier
from tests.support import configs, rows
from tests.support.moves import join_up
from tests.support.pages import signed_in, visitor, words
from tests.support.serving import live, make_ready, report

pytestmark = pytest.mark.usefixtures("unscoped")
STATEFUL = {"stateful": True, "volumes": ["shared"]}
either_kind = pytest.mark.parametrize("kind", [{}, STATEFUL], ids=["stateless", "stateful"])


@pytest.fixture
def acme(world):
    join_up()
    report()
    return world.customer("acme")


def scaled(endpoint):
    """After a while, in which what has drained is stopped, and shares are written."""
    scale()
    ChangeRequest.objects.filter(kind="policy").update(state="applied", finished_at=timezone.now())
    scale()
    Replica.objects.update(drained_at=F("drained_at") - timedelta(seconds=5))
    scale()
    endpoint.refresh_from_db()
    return [(replica.state, str(replica.workload.cluster)) for replica in live(endpoint)]


def started_on_hq(endpoint):
    Cluster.objects.exclude(name="hq").update(membership="cordoned")
    scale()
    Cluster.objects.update(membership="open")
    for replica in live(endpoint):
        make_ready(replica)
    Attempt.objects.update(nodes=["hq-h100-1"])
    scaled(endpoint)
    return endpoint


def service_of(acme, **settings):
    settings = {"command": "serve", "gpus": 1, "gpu_model": "h100", "tier": "flexible"} | settings
    return started_on_hq(create_service(acme.admin, acme.project, "agent", **settings))


def begun(acme, **settings):
    """The service, its move, and both replicas."""
    service = service_of(acme, **settings)
    (first,) = move_endpoint(acme.admin, service, "campus")
    return service, first, *live(service)


def start(replica):
    """Its runner is up, and at its gate if it has one."""
    rows.run(replica.workload, ago=timedelta())
    phase = "waiting" if replica.gated else "starting"
    move(replica, UNDRAINED, state="starting", phase=phase, host="127.0.0.1", port=1024)


def answer(replica):
    move(replica, UNDRAINED, state="ready", phase="ready", ready_at=timezone.now())


def stop(replica):
    assert rows.fresh(replica.workload).cancelled_by
    rows.end(replica.workload, "cancelled")


def outcome(of):
    of.refresh_from_db()
    return of.phase, of.reason


def overdue():
    long_ago = timezone.now() - timedelta(hours=1)
    Move.objects.filter(ended_at=None).update(since=long_ago, late_at=long_ago)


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


def test_a_stateful_successor_is_let_in_only_once_its_source_has_ended(acme):
    service, moving, old, new = begun(acme, **STATEFUL)
    start(new)
    assert scaled(service) == [("draining", "hq"), ("starting", "campus")]
    Attempt.objects.update(started_at=timezone.now() - timedelta(minutes=16))
    Workload.objects.update(started_at=timezone.now() - timedelta(minutes=16))
    assert scaled(service) == [("draining", "hq"), ("starting", "campus")]
    assert (outcome(moving), rows.fresh(new).let_in_at, service.state) == (("pause", ""), None, "loading")
    stop(old)
    assert scaled(service) == [("starting", "campus")]
    assert (outcome(moving), bool(rows.fresh(new).let_in_at)) == (("resume", ""), True)
    Move.objects.update(since=F("since") - timedelta(minutes=10), late_at=F("since"))
    assert (scaled(service), outcome(moving)) == ([("starting", "campus")], ("resume", ""))
    answer(new)
    assert (scaled(service), outcome(moving)) == ([("ready", "campus")], ("done", ""))
    assert moving.pause_seconds > 0


@pytest.mark.parametrize("phase", ["pause", "resume"])
@pytest.mark.parametrize("fate", ["dies", "is cancelled", "is late"])
def test_a_stateful_service_starts_again_once_when_its_stopped_sources_successor(acme, phase, fate):
    service, moving, old, new = begun(acme, **STATEFUL)
    start(new)
    scaled(service)
    if phase == "resume":
        stop(old)
        scaled(service)
    assert outcome(moving) == (phase, "")
    match fate:
        case "dies":
            rows.end(new.workload, "node_failure")
        case "is cancelled":
            cancel_workload(acme.admin, new.workload)
        case "is late":
            overdue()
    for replica in (old, new):
        scaled(service)
        if not rows.fresh(replica.workload).finished:
            assert Replica.objects.count() == 2
            stop(replica)
    assert ([state for state, _ in scaled(service)], outcome(moving)[0]) == (["pending"], "failed")
    assert bool(rows.fresh(new).let_in_at) == (phase == "resume")


def test_a_stateful_service_waits_for_a_lost_cluster_that_may_still_run_it(acme):
    service, moving, _, new = begun(acme, **STATEFUL)
    start(new)
    scaled(service)
    rows.lose("hq")
    scaled(service)
    stop(new)
    tasks.sweep()
    assert (scaled(service), outcome(moving)[0], rows.fresh(new).let_in_at) == ([], "failed", None)
    assert "may still be running on hq" in service.reason
    Cluster.objects.update(state="online", given_up_at=None)
    assert len(scaled(service)) == 1


def test_a_stateful_service_stops_before_it_starts_with_new_settings_in_the_same_folder(acme):
    service = service_of(acme, **STATEFUL)
    (old,), folder = live(service), service.state_folder
    update_service(acme.admin, service, cpus=2)
    assert scaled(service) == [("draining", "hq")]
    with pytest.raises(Unavailable):
        start_replica(service, Tier.FLEXIBLE, "", Room(Fleet(timezone.now())))
    stop(old)
    assert [state for state, _ in scaled(service)] == ["pending"]
    assert folder.startswith("/shared/state/service-")
    assert all(folder in replica.workload.submission["script"] for replica in Replica.objects.all())


def test_a_stateful_service_has_one_replica_and_keeps_its_volume_and_its_user(acme, world):
    Volume.objects.create(name="plain", path="/plain", public=True)
    other = Volume.objects.create(name="other", path="/other", state_path="/other", public=True)
    other.clusters.set(Cluster.objects.all())
    service = create_service(acme.admin, acme.project, "agent", command="serve", min_replicas=2)
    for settings, why in [
        ({"stateful": True}, "needs a volume"),
        ({"stateful": True, "volumes": ["plain"]}, "needs a volume"),
        (STATEFUL | {"max_replicas": 2}, "one replica"),
    ]:
        with pytest.raises(Refused, match=why):
            update_service(acme.admin, service, **settings)
    update_service(acme.admin, service, **STATEFUL)
    folder = service.state_folder
    assert (service.min_replicas, service.max_replicas) == (1, 1)
    with pytest.raises(Refused, match="keep that volume"):
        update_service(acme.admin, service, volumes=["other"])
    set_role(world.staff, acme.project, acme.member.user.email, "admin")
    with pytest.raises(Refused, match="belongs to admin@"):
        update_service(Actor(acme.member.user, acme.tenant), service, command="other")
    update_service(acme.admin, service, stateful=False)
    update_service(acme.admin, service, stateful=True, volumes=["other", "shared"])
    assert service.state_folder == folder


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


def test_a_service_is_made_stateful_and_moved_in_the_portal(acme):
    typed = {
        "name": "agent",
        "project": "main",
        "command": "serve",
        "serving": "always-on",
        "max_replicas": 1,
    }
    typed |= {"concurrency": 4, "idle_seconds": 300, "start_seconds": 900, "stateful": "on"}
    admin, member = signed_in(acme.admin), signed_in(acme.member)
    assert "needs a volume" in words(admin.post("/hosted-services/new/", typed))
    page = admin.post("/hosted-services/new/", typed | {"volumes": "shared"}).url
    service = started_on_hq(Endpoint.objects.get())
    assert service.state_folder in words(admin.get(page))
    assert "Choose a cluster" not in words(member.get(page))
    assert member.post(f"{page}move/", {"to": "campus"}).status_code == 403
    assert "is moving from hq to campus" in words(admin.post(f"{page}move/", {"to": "campus"}, follow=True))
    overdue()
    scaled(service)
    assert "could not move to campus. The destination had no room in time." in words(admin.get(page))


def test_staff_move_a_service_in_the_admin(acme, world):
    service, staff = service_of(acme), visitor("localhost", world.staff.user)
    url = page_url(service).replace("change/", "move/")
    done = staff.post(url, {"to": Cluster.objects.get(name="campus").pk}, follow=True)
    assert ("agent is moving to campus" in words(done), Move.objects.get().trigger) == (True, "staff")


def test_the_command_moves_models_and_services(command_of, acme, world):
    staff, admin = command_of(world.staff), command_of(acme.admin)
    made = admin("service create agent --project main --command serve --stateful --volume shared --json")
    assert (made["settings"]["stateful"], made["settings"]["state_folder"][:7]) == (True, "/shared")
    assert "no ready replica" in admin("service move agent --to campus", fails=True)
    model = create_model(world.staff, "org/small", source="org/small", config=configs.SMOLLM2, min_replicas=1)
    started_on_hq(model)
    started_on_hq(Endpoint.objects.get(name="agent"))
    assert "Only staff" in admin("model move org/small --to campus", fails=True)
    assert "nowhere" in staff("model move org/small --to nowhere", fails=True)
    for moved in (
        staff("model move org/small --to campus --json"),
        admin("service move agent --to campus --json"),
    ):
        new, old = moved["replicas"]
        assert (new["cluster"], new["replaces"]) == ("campus", old["workload"])


def test_a_model_whose_name_ends_in_move_is_found_by_it(world):
    create_model(world.staff, name="org/move", url="http://engine.example/v1")
    assert world.api(world.staff).get("/api/v1/models/org/move/").json()["name"] == "org/move"
