from django.db import transaction

from scheduling.models import PlacementPolicy
from scheduling.reading.terms import WEIGHTS, tuning
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused
from tenants.locks import lock_until_commit


@transaction.atomic
def set_weights(actor: Actor, **weights: float | None) -> list[str]:
    """Returns those that changed. They count from the next cycle."""
    actor.require_staff()
    if unknown := weights.keys() - set(WEIGHTS):
        raise Refused(f"There is no weight {min(unknown)!r}. The weights are: {', '.join(WEIGHTS)}.")
    lock_until_commit("placement weights")
    row, present = PlacementPolicy.objects.first() or PlacementPolicy(), tuning()
    for name, value in weights.items():
        if value != value:
            raise Refused(f"{name} has to be a number.", name)
    for name in (
        edits := {name: v for name, v in weights.items() if v not in (None, getattr(present, name))}
    ):
        setattr(row, name, getattr(present, name))  # so that the log has the default that it replaces
    changed = audit.assign(row, edits)
    if changed:
        row.save()
        audit.record(actor, "placement.update", row, None, **changed)
    return list(changed)
