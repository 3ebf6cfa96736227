from django.db import transaction
from django.utils import timezone

from inference.counters import tell_gateways
from inference.gateway.names import Part
from inference.models import BudgetOverride, TokenBudget
from inference.reading.budgets import Window, windows_of
from inference.windows import MOST_UNITS, Per
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import lock_tenant
from tenants.errors import Refused, validate_fields
from tenants.models import Project


def check_budget(per: str, units: int | None) -> None:
    if per not in tuple(Per):
        raise Refused(f"A token budget is for a day or a week, and not a {per[:40]!r}.", "per")
    if not 0 <= (units or 0) <= MOST_UNITS:
        raise Refused(f"A token budget is from 0 to {MOST_UNITS:,} units.", "units")


def _window(project: Project, per: str, units: int | None) -> Window:
    check_budget(per, units)
    return next(w for w in windows_of([project], timezone.now())[project.pk] if w.per == per)


@transaction.atomic
def set_budget(actor: Actor, project: Project, per: str, units: int | None) -> bool:
    """None lifts the cap. A window that has a cap and has been used keeps it. Returns whether it changed."""
    actor.require_staff()
    if _window(project, per, units).next_budget == units:
        return False
    lock_tenant(project.tenant)
    window = _window(project, per, units)
    starts = window.ends if window.budget is not None and window.spent else window.starts
    TokenBudget.objects.filter(project=project, per=per, starts__gte=starts).delete()
    TokenBudget.objects.create(project=project, per=per, starts=starts, units=units)
    details = {"per": per, "units": [window.next_budget, units], "starts": starts.isoformat()}
    audit.record(actor, "budget.set", project, project.tenant, **details)
    tell_gateways(Part.KEYS)
    return True


@transaction.atomic
def override_budget(actor: Actor, project: Project, per: str, units: int, reason: str) -> BudgetOverride:
    """Another cap for the window that is open now."""
    actor.require_staff()
    if not reason.strip():
        raise Refused("Give a reason: the project's members see it.", "reason")
    lock_tenant(project.tenant)
    window = _window(project, per, units)
    override = BudgetOverride(
        project=project, per=per, starts=window.starts, units=units, granted_by=str(actor), reason=reason
    )
    validate_fields(override, ["reason"])
    override.save()
    details = {"per": per, "units": [window.cap, units], "reason": reason}
    audit.record(actor, "budget.override", project, project.tenant, **details)
    tell_gateways(Part.KEYS)
    return override
