"""The secret of a workload that Moorage keeps. It is worked out when it is needed, and never stored."""

from django.conf import settings
from django.utils.crypto import salted_hmac
from django_scopes import scopes_disabled

from scheduling.models import Workload
from tenants.sealing import known_keys


def key_of(workload_id: str) -> str:
    """The key that was current when it was submitted, while that is still known: its job can't be told."""
    if not settings.SECRET_KEY_FALLBACKS:
        return settings.SECRET_KEY
    with scopes_disabled():
        key_id = Workload.objects.filter(pk=workload_id).values_list("secret_key_id", flat=True).first()
    return known_keys().get(key_id or "", settings.SECRET_KEY)


def workload_secret(workload_id: str) -> str:
    key = key_of(workload_id)
    return salted_hmac("scheduling.workload_secret", workload_id, key, algorithm="sha256").hexdigest()
