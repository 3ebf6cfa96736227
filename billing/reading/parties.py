"""Who sells and who buys, as an invoice names them."""

from collections.abc import Collection

from django.conf import settings

from billing.models import Buyer, Seller
from tenants.models import Membership, Role, Tenant


def seller() -> Seller:
    return Seller.objects.first() or Seller()


def buyers_of(tenants: Collection[Tenant]) -> dict[int, Buyer]:
    stated = {row.tenant_id: row for row in Buyer.objects.filter(tenant__in=tenants).select_related("tenant")}
    return {tenant.pk: stated.get(tenant.pk) or Buyer(tenant=tenant) for tenant in tenants}


def seller_block(row: Seller) -> dict[str, str]:
    stated = {name: getattr(row, name) for name in ("address", "tax_id", "email", "payment")}
    return {"name": row.name or settings.OPERATOR_NAME, **stated}


def buyer_block(row: Buyer) -> dict[str, str]:
    stated = {name: getattr(row, name) for name in ("address", "tax_id", "tax_note")}
    return {"name": row.name or row.tenant.name, **stated}


def billing_contacts(tenant: Tenant) -> list[str]:
    held = Membership.objects.filter(tenant=tenant, role__in=[Role.OWNER, Role.BILLING], user__is_active=True)
    return list(held.values_list("user__email", flat=True))
