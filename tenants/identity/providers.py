"""Setting providers up. The server fetches their addresses and believes their claims, so staff do it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from django_scopes import scopes_disabled

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.members import end_credentials, keep_an_owner
from tenants.actions.tenants import announce, lock_tenant
from tenants.errors import Conflict, Refused, Unavailable
from tenants.identity.claims import NOT_TEXT
from tenants.identity.discovery import discover
from tenants.identity.fetching import fetch, origin
from tenants.identity.roles import settle, settle_everyone
from tenants.identity.secrets import SECRETS, secret_of
from tenants.locks import lock_until_commit
from tenants.models import Tenant
from tenants.models.identities import Identity, Provider
from tenants.sealing import seal

FOR_OWNERS = {"admits"}
SHORTEST_WEBHOOK_SECRET = 24
LONGEST_SECRET = 2000
LOWEST_UID, HIGHEST_UID = 1000, 2**31 - 1
HOST = r"([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.){1,10}[a-z0-9-]{1,63}"


def visible_providers(actor: Actor) -> QuerySet[Provider]:
    providers = Provider.objects.select_related("tenant")
    if actor.is_staff:
        return providers
    may = actor.can("manage_tenant", actor.member_of)
    return providers.filter(tenant=actor.tenant) if may else providers.none()


def _hosts(names: list[str], field: str, pattern: str) -> list[str]:
    cleaned = sorted({name.strip().lower().removeprefix("@") for name in names})
    for name in cleaned:
        if not re.fullmatch(pattern, name):
            raise Refused(f"{name[:80]!r} is not a host name. Write it as northfield.example.", field)
    return cleaned


def _seal_secrets(provider: Provider, secrets: Mapping[str, str]) -> dict[str, list[str]]:
    changed = {}
    for name, secret in secrets.items():
        if not (secret.isascii() and secret.isprintable()) or len(secret) > LONGEST_SECRET:
            raise Refused(f"{name} must be one line of ASCII, of at most {LONGEST_SECRET} characters.", name)
        if name == "webhook_secret" and 0 < len(secret) < SHORTEST_WEBHOOK_SECRET:
            raise Refused(f"webhook_secret needs at least {SHORTEST_WEBHOOK_SECRET} characters.", name)
        old = getattr(provider, f"sealed_{name}")
        with suppress(Unavailable):  # sealed under another key, which is why it is being set again
            if secret_of(provider, name) == secret:
                continue
        setattr(provider, f"sealed_{name}", secret and seal(secret))
        changed[name] = ["set" if old else "", "set" if secret else ""]
    return changed


@scopes_disabled()
def _check_unix_range(provider: Provider) -> None:
    first, last = provider.first_uid, provider.last_uid
    stated = [first is not None, last is not None, provider.unix_name_claim, provider.unix_uid_claim]
    if not any(stated):
        return
    if first is None or last is None or not all(stated):
        raise Refused("To name Unix accounts, it needs both claims and both ends of its range.", "first_uid")
    if not LOWEST_UID <= first <= last <= HIGHEST_UID:
        raise Refused(f"The range must run upwards, within {LOWEST_UID} to {HIGHEST_UID}.", "first_uid")
    if (own := settings.UNIX_UIDS) and first <= own[-1] and last >= own[0]:
        raise Conflict(f"The uids {own[0]} to {own[-1]} are those that Moorage gives out.", "first_uid")
    # A person's private group has their uid as its gid.
    if (own := settings.UNIX_GIDS) and first <= own[-1] and last >= own[0]:
        raise Conflict(f"The numbers {own[0]} to {own[-1]} are the gids of projects' groups.", "first_uid")
    lock_until_commit("providers' ranges")
    strangers = Provider.objects.exclude(Q(tenant=provider.tenant) | Q(issuer=provider.issuer))
    if other := strangers.filter(first_uid__lte=last, last_uid__gte=first).first():
        raise Conflict(f"The uids {other.first_uid} to {other.last_uid} are those of {other}.", "first_uid")


def _assign(provider: Provider, fields: dict[str, Any]) -> dict[str, list[str]]:
    secrets = {name: fields.pop(name).strip() for name in SECRETS if name in fields}
    for name, pattern in (("domains", HOST), ("other_hosts", rf"{HOST}(:[0-9]{{1,4}})?")):
        if name in fields:
            fields[name] = _hosts(fields[name], name, pattern)
    for name, value in fields.items():
        if isinstance(value, str) and NOT_TEXT.search(value):
            raise Refused(f"{name} can't hold line breaks or other control characters.", name)
    cleared = {name: getattr(provider, name) for name, value in fields.items() if value is None}
    for name in cleared:
        setattr(provider, name, None)
    changed = {name: [str(old), ""] for name, old in cleared.items() if old is not None}
    changed |= audit.assign(provider, fields) | _seal_secrets(provider, secrets)
    for name in ("issuer", "api_url"):
        if (url := getattr(provider, name)) and (not origin(url) or "?" in url):
            raise Refused(f"{name} must be an https address, with no query.", name)
    if "/.well-known/" in provider.issuer:
        raise Refused("Give the issuer itself, without /.well-known/ and what follows.", "issuer")
    if "openid" not in provider.scopes.split():
        raise Refused("The scopes must include openid.", "scopes")
    if provider.sealed_api_token and provider.kind != Provider.Kind.AUTHENTIK:
        raise Refused("Only Authentik's API can be read, so this kind takes no API token.", "api_token")
    _check_unix_range(provider)
    return changed


@transaction.atomic
def create_provider(
    actor: Actor, tenant: Tenant, slug: str, *, issuer: str, client_id: str, name: str = "", **fields: Any
) -> Provider:
    actor.require_staff()
    lock_tenant(tenant)
    provider = Provider(tenant=tenant)
    named = {"slug": slug, "issuer": issuer, "client_id": client_id, "name": name or tenant.name[:100]}
    changed = _assign(provider, fields | named)
    if Provider.objects.filter(tenant=tenant, slug=slug).exists():
        raise Conflict(f"Tenant {tenant.slug} already has a provider {slug!r}.", "slug")
    provider.save()
    audit.record(actor, "provider.create", provider, tenant, **changed)
    return provider


@transaction.atomic
def update_provider(actor: Actor, provider: Provider, *, moved_from: str = "", **fields: Any) -> list[str]:
    """Returns the fields that changed. An empty secret removes it, as None does an end of the range."""
    tenant = provider.tenant
    actor.require("manage_tenant", tenant)
    if fields.keys() - FOR_OWNERS:
        actor.require_staff()
    lock_tenant(tenant)
    provider.refresh_from_db()
    issuer, groups_claim = provider.issuer, provider.groups_claim
    changed = _assign(provider, fields)
    if "issuer" in changed and moved_from != issuer and provider.identities.exists():
        raise Conflict(
            "People are known by their subject at the old issuer. If the same directory has moved, give "
            f"{issuer} as moved_from. For another directory, add another provider.",
            "issuer",
        )
    if not changed:
        return []
    provider.due_at = timezone.now()
    provider.save()
    audit.record(actor, "provider.update", provider, tenant, **changed)
    if "enabled" in changed and not provider.enabled:
        provider.identities.update(epoch=F("epoch") + 1)
        announce(actor, tenant, f"The logins through {provider} ended")
    if "groups_claim" in changed:
        for identity in provider.identities.filter(claims__has_key=groups_claim):
            # Until the new claim is heard it is absent, and an absent claim removes nothing.
            identity.claims.setdefault(provider.groups_claim, identity.claims[groups_claim])
            identity.save(update_fields=["claims"])
    if changed.keys() & {"admits", "groups_claim"}:
        with keep_an_owner(actor, tenant):
            settle_everyone(actor, provider)
    return list(changed)


@transaction.atomic
def delete_provider(actor: Actor, provider: Provider) -> None:
    """Its identities go, with their logins and the roles that their claims gave. Roles given by hand stay."""
    actor.require_staff()
    tenant = provider.tenant
    lock_tenant(tenant)
    identities = list(Identity.objects.filter(provider=provider).select_related("user"))
    audit.record(actor, "provider.delete", provider, tenant, identities=len(identities))
    announce(actor, tenant, f"The logins through {provider} ended")
    Provider.objects.filter(pk=provider.pk).delete()
    for identity in identities:
        if not identity.confirmed:
            end_credentials(tenant, identity.user)
        settle(actor, tenant, identity.user)


def check_provider(actor: Actor, provider: Provider) -> str:
    """Ask it for its endpoints and keys, as a sign-in would."""
    actor.require("manage_tenant", provider.tenant)
    try:
        keys = fetch("GET", discover(provider, fresh=True).keys).get("keys")
    except Unavailable as error:
        raise Conflict(str(error)) from None
    if not keys or not isinstance(keys, list):
        raise Conflict("The provider publishes no keys. Give it a signing key.")
    return f"{provider.name} answers as its issuer, and publishes its keys."
