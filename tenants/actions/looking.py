"""Staff view a tenant's portal, read-only. A ticket carries them from the operator's host to the tenant's."""

import secrets

from django.core.cache import cache
from django.db import transaction

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import lock_tenant
from tenants.errors import Refused
from tenants.models import Tenant, User

TICKET_SECONDS = 60
LOOK_SECONDS = 3600


@transaction.atomic
def ask_to_look(actor: Actor, tenant: Tenant, reason: str) -> str:
    """Returns the address to open, which works once."""
    actor.require_staff()
    if actor.user is None or not reason.strip():
        raise Refused("Give a reason: it goes in the audit log.", "reason")
    lock_tenant(tenant)
    audit.record(actor, "tenant.view", tenant.slug, tenant, reason=reason)
    ticket = secrets.token_hex(32)
    # As text, which the cache signs. It doesn't sign a number.
    cache.set(f"look:{tenant.pk}:{ticket}", str(actor.user.pk), TICKET_SECONDS)
    return f"{tenant.home_url}/accounts/look/?ticket={ticket}"


def redeem_ticket(tenant: Tenant, ticket: str) -> User | None:
    key = f"look:{tenant.pk}:{ticket}"
    holder = cache.get(key) if len(ticket) == 64 and ticket.isalnum() else None
    if not isinstance(holder, str) or not cache.delete(key):
        return None
    return User.objects.filter(pk=holder, is_active=True, is_superuser=True).first()
