"""What staff say about a cluster's names for its GPUs."""

import difflib
from collections.abc import Collection, Mapping

from django.db import transaction

from federation.catalogue import CARDS, Precision, recognise
from federation.models import Cluster, GpuModel
from federation.signals import fleet_changed
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused, validate_fields
from tenants.models import Price

DESCRIPTION = ("vendor", "memory_gb", "compute_capability", "precisions", "island")


def _state(actor: Actor, cluster: Cluster, name: str, stated: Mapping[str, object]) -> list[str]:
    """Replaces whatever was stated before. The name need not have been discovered yet."""
    validate_fields(Price(gpu_model=name), ["gpu_model"])
    model = GpuModel.objects.select_for_update().get_or_create(cluster=cluster, name=name)[0]
    blank = {field: getattr(GpuModel(), field) for field in ("mapped_to", *DESCRIPTION)}
    changed = audit.assign(model, {**blank, **stated})
    if changed:
        model.save()
        audit.record(actor, "gpu_model.update", model, None, **changed)
        fleet_changed.send(Cluster, cluster=cluster)
    return list(changed)


@transaction.atomic
def map_gpu_model(actor: Actor, cluster: Cluster, name: str, card: str) -> list[str]:
    """Say which card or MIG slice a name is. With no card, the name speaks for itself again."""
    actor.require_staff()
    card = card.lower()
    found = recognise(card)
    if card and (found is None or found.name != card):
        close = [found.name] if found else difflib.get_close_matches(card, CARDS, n=1)
        hint = f"Did you mean {close[0]}?" if close else "`moorage gpu catalogue` lists them."
        raise Refused(f"The catalogue has no card {card[:80]!r}. {hint}", "mapped_to")
    return _state(actor, cluster, name.lower(), {"mapped_to": card})


@transaction.atomic
def describe_gpu_model(
    actor: Actor,
    cluster: Cluster,
    name: str,
    *,
    vendor: str = "",
    memory_gb: int = 0,
    compute_capability: str = "",
    precisions: Collection[str] = (),
    island: int = 1,
) -> list[str]:
    """For a card that the catalogue lacks."""
    actor.require_staff()
    if not memory_gb:
        raise Refused("A description needs the memory of one GPU, in GB.", "memory_gb")
    if wrong := set(precisions) - set(Precision):
        raise Refused(f"{min(wrong)[:80]!r} is not a precision. Use: {', '.join(Precision)}.", "precisions")
    ordered = [precision.value for precision in Precision if precision in precisions]
    values = (vendor, memory_gb, compute_capability, ordered, island)
    return _state(actor, cluster, name.lower(), dict(zip(DESCRIPTION, values, strict=True)))


def unknown_gpu_models() -> list[GpuModel]:
    return [model for model in GpuModel.objects.select_related("cluster") if model.standing == "unknown"]
