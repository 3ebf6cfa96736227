"""A provider's webhooks, signed as the Standard Webhooks specification has it."""

import base64
import binascii
import hashlib
import hmac
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from tenants.actions.tenants import lock_tenant
from tenants.errors import Refused
from tenants.identity.claims import subject_in, values_of, watched
from tenants.identity.reconciling import hear, reconcile_soon
from tenants.identity.secrets import secret_of
from tenants.models.identities import HeardNotice, Provider

TOLERANCE = timedelta(minutes=5)
MOST_BYTES = 1_000_000


class Unsigned(Refused):
    code = "not_authenticated"
    status = 401


def _key(secret: str) -> bytes:
    if secret.startswith("whsec_"):
        with suppress(binascii.Error):
            return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    return secret.encode()


def _verify(provider: Provider, headers: Mapping[str, str], body: bytes) -> tuple[str, datetime]:
    """Returns what tells this notice from others, and when it was sent."""
    name, stamp = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    secret = secret_of(provider, "webhook_secret")
    if secret and name and re.fullmatch("[0-9]{1,10}", stamp):
        signed = f"{name}.{stamp}.".encode(errors="replace") + body
        wanted = b"v1," + base64.b64encode(hmac.digest(_key(secret), signed, "sha256"))
        offered = headers.get("webhook-signature", "").encode(errors="replace").split()
        sent_at = datetime.fromtimestamp(int(stamp), UTC)
        if any(hmac.compare_digest(wanted, one) for one in offered):
            if abs(timezone.now() - sent_at) > TOLERANCE:
                raise Unsigned("The timestamp is more than 5 minutes from this server's clock.")
            return hashlib.sha256(name.encode(errors="replace")).hexdigest(), sent_at
    raise Unsigned("The signature is missing or wrong.")


def _parse(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(notice := json.loads(body), dict):
            return notice
    raise Refused("The body must be a JSON object.")


def _about_a_subject(provider: Provider, notice: dict[str, Any], sent_at: datetime) -> None:
    active, claims = notice.get("active", True), notice.get("claims", {})
    if unknown := notice.keys() - {"subject", "active", "claims"}:
        raise Refused(f"Unknown key {min(unknown)[:60]!r}. The keys are: subject, active, claims.")
    if not isinstance(active, bool) or not isinstance(claims, dict):
        raise Refused("active must be true or false, and claims an object.")
    identity = provider.identities.filter(subject=subject_in(notice["subject"])).first()
    if identity is None or (active and identity.noticed_at and sent_at < identity.noticed_at):
        return
    identity.noticed_at = sent_at
    identity.save(update_fields=["noticed_at"])
    hear(identity, active, values_of(claims, watched(provider)))


@transaction.atomic
def receive_notice(provider: Provider, headers: Mapping[str, str], body: bytes) -> bool:
    """False if it has been heard before, in which case it does nothing."""
    digest, sent_at = _verify(provider, headers, body)
    notice = _parse(body)
    lock_tenant(provider.tenant)
    HeardNotice.objects.filter(provider=provider, at__lt=timezone.now() - timedelta(days=1)).delete()
    if not HeardNotice.objects.get_or_create(provider=provider, digest=digest)[1]:
        return False
    number = notice.get("authentik_user")
    if "subject" in notice:
        _about_a_subject(provider, notice, sent_at)
    elif "authentik_user" in notice and (number is None or (type(number) is int and 0 < number < 2**63)):
        reconcile_soon(provider, number)
    else:
        raise Refused("Give a subject, or authentik_user: a user's number, or null for everyone.")
    return True
