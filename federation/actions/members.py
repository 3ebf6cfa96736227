"""Members that are other Moorages: what they offer, and the rule that work never goes round in a circle."""

from collections.abc import Collection, Mapping
from typing import Any

from django.db import transaction
from django.utils import timezone

from federation.actions.clusters import cordon_cluster, join_cluster
from federation.catalogue import recognise
from federation.models import Cluster, GpuModel, Installation
from federation.signals import fleet_changed
from tenants.access import Actor
from tenants.errors import Conflict

NO_LOOPS = Actor(rule="federations may not form a loop")


def own_identity() -> str:
    return Installation.objects.get_or_create(pk=1)[0].identity


def reached_through(offer: Mapping[str, Any]) -> list[str]:
    """Every federation to which work that is sent there could go, the member itself first."""
    return [offer["identity"], *offer["reaches"]]


def reached_from_here() -> list[str]:
    """One that closes a loop gets no work, and is left out so that the others in the loop keep theirs."""
    offers = Cluster.objects.filter(loop="").values_list("offer", flat=True)
    return sorted({identity for offer in offers if offer for identity in reached_through(offer)})


def loop_through(name: str, reached: Collection[str]) -> str:
    """Why the member can't have work from here. Empty if it can."""
    if (own := own_identity()) not in reached:
        return ""
    if next(iter(reached)) == own:
        return f"{name} is this Moorage, or a copy of its database, and that would be a loop of federations."
    return f"{name} sends work on to this Moorage, and that would be a loop of federations."


@transaction.atomic
def join_member(actor: Actor, name: str, reaches: Collection[str] = (), **settings: Any) -> Cluster:
    """Only its site worker can ask it. `reaches` is for a caller that has, to refuse a loop at once."""
    actor.require_staff()
    if loop := loop_through(name, reaches):
        raise Conflict(loop)
    return join_cluster(actor, name, kind=Cluster.Kind.MOORAGE, **settings)


def _gpu_model(cluster: Cluster, name: str, card: Mapping[str, Any]) -> GpuModel:
    """As the member knows it. Staff can say otherwise, as for any cluster's."""
    if (known := recognise(card["name"])) and known.memory_gb == card["memory_gb"]:
        return GpuModel(cluster=cluster, name=name, mapped_to="" if recognise(name) == known else known.name)
    return GpuModel(cluster=cluster, name=name, **{key: card[key] for key in card if key != "name"})


@transaction.atomic
def record_offer(cluster: Cluster, offer: Mapping[str, Any]) -> None:
    """A loop stands until staff reopen the member. Two that closed it at once would otherwise take turns."""
    row = Cluster.objects.select_for_update(no_key=True).filter(pk=cluster.pk).first()
    if row is None:
        return  # it was removed while it was being asked
    found, is_open = loop_through(cluster.name, reached_through(offer)), row.membership == row.Membership.OPEN
    loop = found or ("" if is_open else row.loop)
    cluster.offer, cluster.loop = offer, loop
    if (row.offer, row.loop) != (offer, loop):
        cluster.surveyed_at, cluster.pyxis = timezone.now(), any(pool["pyxis"] for pool in offer["pools"])
        cluster.save(update_fields=["offer", "loop", "surveyed_at", "pyxis"])
        models = [_gpu_model(cluster, pool["gpu_model"], pool["card"]) for pool in offer["pools"]]
        GpuModel.objects.bulk_create(models, ignore_conflicts=True)
        fleet_changed.send(Cluster, cluster=cluster)
    if found and is_open:
        cordon_cluster(NO_LOOPS, cluster, found)
