"""A contract's service levels in a site file."""

from decimal import Decimal

from billing.actions.levels import add_level, change_level, remove_level
from billing.models.levels import ServiceLevel
from portal.sitefile.applied import Applied
from portal.sitefile.document import Value
from tenants.access import Actor
from tenants.models import Contract, Tenant


def _figure(value: Value | None) -> Decimal | None:
    return None if value is None else Decimal(f"{value.number():.12g}")


def apply_levels(actor: Actor, entry: Value, tenant: Tenant, reference: str, applied: Applied) -> None:
    """The list is all of the contract's levels. An entry without one leaves them as they are."""
    if (section := entry.entries().get("service_levels")) is None:
        return
    contract = Contract.objects.get(tenant=tenant, reference=reference)
    unnamed = {(row.indicator, row.subject): row for row in contract.service_levels.filter(until=None)}
    where, lines = f"in contract {reference} of {tenant.slug}", dict[str, int]()
    for item in section.items():
        fields = item.fields(("indicator", "objective"), ("subject", "threshold_seconds", "credit_percent"))
        indicator = fields["indicator"].one_of(ServiceLevel.Indicator.values)
        subject = fields["subject"].text() if "subject" in fields else ""
        subject = subject.lower() if indicator in ServiceLevel.OF_GPUS else subject
        item.only_once(name := f"{indicator} {subject}".strip(), lines)
        terms = {key: _figure(fields.get(key)) for key in ("objective", "threshold_seconds")}
        terms["credit_percent"] = _figure(fields.get("credit_percent")) or Decimal(0)
        with item.blamed():
            if level := unnamed.pop((indicator, subject), None):
                applied.updated(f"service level {name} {where}", change_level(actor, level, **terms))
            else:
                add_level(actor, contract, indicator, subject, **terms)
                applied.changes.append(f"Add service level {name} {where}")
    for key, level in unnamed.items():
        remove_level(actor, level)
        applied.changes.append(f"Remove service level {' '.join(key).strip()} {where}")
