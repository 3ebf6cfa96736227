"""The network between clusters: staff state a link's bandwidth, and site workers time it."""

import math
from datetime import timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from federation.models import Cluster, Link
from federation.signals import fleet_changed
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from federation.slurm.latency import RoundTrip
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused

UNMEASURED = {"latency_ms": None, "measured_at": None, "measured_from": None}
# How long one end's figure stands while the other end can't connect, as through a one-way firewall.
FRESH_FOR = timedelta(minutes=15)


def links_of(cluster: Cluster) -> QuerySet[Link]:
    return Link.objects.filter(Q(one=cluster) | Q(other=cluster))


def find_link(cluster: Cluster, peer: Cluster) -> Link | None:
    return Link.objects.filter(Q(one=cluster, other=peer) | Q(one=peer, other=cluster)).first()


def link_between(cluster: Cluster, peer: Cluster) -> Link:
    """Made if it isn't there yet."""
    if cluster == peer:
        raise Refused(f"A link joins two clusters, and not {cluster} to itself.")
    if member := next((end for end in (cluster, peer) if end.is_moorage), None):
        raise Refused(f"{member} is another Moorage, which has no links here.")
    one, other = sorted((cluster, peer), key=lambda end: end.pk)
    return Link.objects.get_or_create(one=one, other=other)[0]


@transaction.atomic
def update_link(actor: Actor, link: Link, **settings: object) -> list[str]:
    """Of `gbps`, `fabric` and `trusted`. A bandwidth of None isn't known. Returns the fields that changed."""
    actor.require_staff()
    if isinstance(gbps := settings.get("gbps"), float) and math.isnan(gbps):
        raise Refused("The bandwidth must be a number.", "gbps")
    changed = audit.assign(link, settings)
    if "gbps" in settings and gbps is None and link.gbps is not None:
        changed["gbps"], link.gbps = [str(link.gbps), str(None)], None
    if changed:
        link.save(update_fields=list(changed))
        audit.record(actor, "link.update", link, None, **changed)
        fleet_changed.send(Cluster, cluster=link.one)
    return list(changed)


def forget_round_trips(cluster: Cluster) -> None:
    """What the others measured to its old address says nothing of a new one."""
    links_of(cluster).exclude(measured_from=cluster).update(**UNMEASURED, last_error="")


def measure_links(cluster: Cluster, slurm: Slurm) -> None:
    """From the cluster, time a connection to each other one that has an address. Failures are recorded."""
    peers = list(Cluster.objects.exclude(pk=cluster.pk).exclude(address=""))
    if not peers:
        return
    addresses = sorted({peer.address for peer in peers})
    try:
        trips = slurm.round_trips(addresses)
    except SlurmError as error:
        trips = dict.fromkeys(addresses, RoundTrip(error=str(error)))
    for peer in peers:
        _record(cluster, peer, trips[peer.address])
    fleet_changed.send(Cluster, cluster=cluster)


def _record(cluster: Cluster, peer: Cluster, trip: RoundTrip) -> None:
    # No row is made here: either end may have been removed, or moved, during the measurement.
    link = Link.objects.filter(
        Q(one=cluster, other=peer, other__address=peer.address)
        | Q(other=cluster, one=peer, one__address=peer.address)
    )
    now = timezone.now()
    if trip.ms is not None:
        link.update(latency_ms=trip.ms, measured_at=now, measured_from=cluster, last_error="")
        return
    stale = link.exclude(measured_from=peer, measured_at__gt=now - FRESH_FOR) if peer.online else link
    stale.update(**UNMEASURED)
    link.update(last_error=f"From {cluster} to {peer.address}: {trip.error}")
