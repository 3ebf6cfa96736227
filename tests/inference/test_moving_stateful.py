"""A stateful service has one replica at a time, on rows."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from federation.models import Cluster, Volume
from inference.actions.replicas import start_replica
from inference.actions.services import create_service, update_service
from inference.models import Replica
from inference.reading.room import Room
from scheduling import tasks
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Attempt, Move, Workload
from scheduling.reading.fleet import Fleet
from tenants.access import Actor
from tenants.actions.members import set_role
from tenants.errors import Refused, Unavailable
from tenants.tiers import Tier
from tests.support import rows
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
    stop,
)
from tests.support.serving import live, report

pytestmark = pytest.mark.usefixtures("unscoped")


@pytest.fixture
def acme(world):
    join_up()
    report()
    return world.customer("acme")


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
