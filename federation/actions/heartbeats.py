"""A cluster's state follows from when it last answered."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from federation.models import Cluster
from federation.signals import cluster_reshaped, fleet_changed
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.requests import hasten_requests

HEARTBEAT = Actor(rule="heartbeat")


def _lost_after() -> timedelta:
    return timedelta(seconds=settings.LOST_SECONDS)


def _move_to(cluster: Cluster, state: Cluster.State) -> bool:
    moved = Cluster.objects.filter(pk=cluster.pk).exclude(state=state).update(state=state)
    cluster.state = state
    if moved:
        audit.record(HEARTBEAT, f"cluster.{state}", cluster, None, error=cluster.last_error)
        fleet_changed.send(Cluster, cluster=cluster)
    return bool(moved)


@transaction.atomic
def record_answer(cluster: Cluster) -> None:
    now = timezone.now()
    if not (cluster.heard_since and cluster.last_seen_at and now - cluster.last_seen_at < _lost_after() / 2):
        cluster.heard_since = now
    cluster.last_seen_at, cluster.last_error, cluster.given_up_at = now, "", None
    cluster.save(update_fields=["last_seen_at", "last_error", "heard_since", "given_up_at"])
    if _move_to(cluster, Cluster.State.ONLINE):
        hasten_requests(cluster.name)
        cluster_reshaped.send(Cluster, actor=HEARTBEAT, cluster=cluster, reason=f"{cluster} came online")


@transaction.atomic
def record_silence(cluster: Cluster, error: str) -> None:
    cluster.last_error = error
    cluster.save(update_fields=["last_error"])
    if cluster.online:
        _move_to(cluster, Cluster.State.SUSPECT)


@transaction.atomic
def age_heartbeats() -> None:
    """Catches a site worker that has died or hangs, and so reports nothing."""
    now, lost_after = timezone.now(), _lost_after()
    for cluster in Cluster.objects.select_for_update(no_key=True).filter(
        last_seen_at__lt=now - lost_after / 2
    ):
        assert cluster.last_seen_at is not None
        if cluster.last_seen_at < now - lost_after:
            _move_to(cluster, Cluster.State.LOST)
            _give_up(cluster, now)
        elif cluster.online:
            _move_to(cluster, Cluster.State.SUSPECT)


def _give_up(cluster: Cluster, now: datetime) -> None:
    """Only if another cluster has answered all the while. If all are silent, the fault is likely ours."""
    witnesses = Cluster.objects.filter(
        state=Cluster.State.ONLINE,
        heard_since__lte=now - _lost_after(),
        last_seen_at__gte=now - _lost_after() / 4,
    )
    if cluster.given_up_at is None and (witness := witnesses.first()):
        cluster.given_up_at = now
        cluster.save(update_fields=["given_up_at"])
        audit.record(HEARTBEAT, "cluster.failover", cluster, None, still_answering=witness.name)
        fleet_changed.send(Cluster, cluster=cluster)
