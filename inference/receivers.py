from django.dispatch import receiver
from django_scopes import scopes_disabled

from inference.actions.keys import revoke_orphaned_keys
from inference.counters import tell_gateways
from inference.gateway.names import Part
from tenants.models import Tenant
from tenants.signals import terms_changed


@receiver(terms_changed)
def reread_keys(tenant: Tenant | None, **_: object) -> None:
    """A suspension, a new contract or a lost role changes what a key allows."""
    with scopes_disabled():
        revoke_orphaned_keys(tenant)
    tell_gateways(Part.KEYS)
