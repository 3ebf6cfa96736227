from django.dispatch import receiver

from inference.counters import tell_gateways
from inference.gateway.names import Part
from tenants.signals import terms_changed


@receiver(terms_changed)
def reread_keys(**_: object) -> None:
    """A suspension, a new contract or a lost role changes what a key allows."""
    tell_gateways(Part.KEYS)
