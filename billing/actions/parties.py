from django.db import transaction

from billing.actions.drafts import BILLING_LOCK
from billing.reading.parties import buyers_of, seller
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Forbidden
from tenants.locks import lock_until_commit
from tenants.logos import as_logo
from tenants.models import Tenant

SELLER_FIELDS = ("name", "address", "tax_id", "email", "payment", "color")
TENANTS_OWN = ("name", "address", "tax_id")
BUYER_FIELDS = (*TENANTS_OWN, "tax_percent", "tax_note", "payment_days")


@transaction.atomic
def set_seller(actor: Actor, *, logo: bytes | None = None, **fields: object) -> list[str]:
    """Drafts that are already made keep what they have. Returns what changed."""
    actor.require_staff()
    lock_until_commit(BILLING_LOCK)
    row = seller()
    changed = audit.assign(row, fields)
    if logo is not None and (logo := logo and as_logo(logo)) != bytes(row.logo):
        row.logo, changed["logo"] = logo, []
    if changed:
        row.save()
        audit.record(actor, "seller.update", row, None, **changed)
    return list(changed)


@transaction.atomic
def set_buyer(actor: Actor, tenant: Tenant, **fields: object) -> list[str]:
    """A tenant states who it is. Its tax and its time to pay are for staff."""
    actor.require("view_billing", tenant)
    lock_until_commit(f"the billing details of {tenant.slug}")
    row = buyers_of([tenant])[tenant.pk]
    changed = audit.assign(row, fields)
    if not actor.is_staff and changed.keys() - set(TENANTS_OWN):
        raise Forbidden("Only staff can change the tax rate, the tax note or the days to pay.")
    if changed or row.pk is None:
        row.save()
    if changed:
        audit.record(actor, "buyer.update", tenant.slug, tenant, **changed)
    return list(changed)
