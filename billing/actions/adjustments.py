from decimal import Decimal

from django.db import transaction

from billing.actions.amounts import check_amount, currency_for
from billing.actions.drafts import BILLING_LOCK
from billing.models import Adjustment, Line
from billing.rating.money import spelled
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Refused
from tenants.locks import lock_until_commit
from tenants.models import Tenant


@transaction.atomic
def add_adjustment(
    actor: Actor, tenant: Tenant, description: str, amount: Decimal, currency: str = ""
) -> Adjustment:
    """It goes on the next draft that is made in its currency."""
    actor.require_staff()
    row = Adjustment(tenant=tenant, currency=currency_for(tenant, currency))
    check_amount(amount, row.currency)
    if not amount:
        raise Refused("An adjustment of 0 would change nothing.", "amount")
    audit.assign(row, {"description": description, "amount": amount})
    row.save()
    audit.record(actor, "adjustment.add", row, None, of=tenant.slug, amount=spelled(amount, row.currency))
    return row


@transaction.atomic
def remove_adjustment(actor: Actor, row: Adjustment) -> None:
    actor.require_staff()
    lock_until_commit(BILLING_LOCK)
    if line := Line.objects.filter(adjustment=row).select_related("invoice").first():
        remedy = "Add one that undoes it." if line.invoice.issued else "Discard that first."
        raise Conflict(f"It is on an invoice: {line.invoice}. {remedy}")
    audit.record(actor, "adjustment.remove", row, None, of=row.tenant.slug)
    Adjustment.objects.filter(pk=row.pk).delete()
