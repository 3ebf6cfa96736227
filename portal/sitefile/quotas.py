"""The quotas of a tenant, a project or an institution in a site file."""

from decimal import Decimal

from portal.sitefile.applied import Applied
from portal.sitefile.document import Fields, Readers, Value, read_given
from scheduling.actions.quotas import amount_of, set_quota
from tenants.access import Actor
from tenants.models import Institution, Project, Tenant

QUOTA: Readers = {
    "gpus": Value.count,
    "gpu_hours": lambda value: Decimal(str(value.number())),
    **dict.fromkeys(("per", "cluster", "gpu_model"), lambda value: value.text().lower()),
}


def apply_quotas(
    actor: Actor, fields: Fields, holder: Tenant | Project | Institution, applied: Applied
) -> None:
    lines: dict[str, int] = {}
    for item in fields["quotas"].items() if "quotas" in fields else ():
        kind = read_given(item.fields((), QUOTA), QUOTA)
        with item.blamed():
            amount = amount_of(kind.pop("gpus", None), kind.pop("gpu_hours", None), kind.get("per", ""))
            quota, changed = set_quota(actor, holder, amount, **kind)
        item.only_once(quota.title, lines)
        if changed:
            applied.changes.append(f"Set {quota} to {Decimal(amount).normalize():f}")
