"""Keeping identities true to what their provider knows now. Silence removes nobody."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from celery import current_app
from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from kombu.exceptions import OperationalError
from redis import RedisError

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.actions.tenants import lock_tenant
from tenants.errors import Conflict, Unavailable
from tenants.identity.authentik import Entry, read_everyone, read_one
from tenants.identity.claims import Values
from tenants.identity.departures import remove_identity
from tenants.identity.roles import settle, speaking_for
from tenants.locks import try_lock
from tenants.models import Tenant, User
from tenants.models.identities import Identity, Provider

log = logging.getLogger(__name__)

RECONCILE = "tenants.reconcile_provider"
RETRY = timedelta(seconds=30)
# A token that may see only some users gets a list that looks whole. So past this, absence isn't believed.
MOST_MISSING_SHARE, MOST_MISSING_ANYWAY = 0.2, 2
HELD_BACK = "Nobody was removed for being missing"


def readable_providers() -> QuerySet[Provider]:
    providers = Provider.objects.filter(enabled=True).exclude(sealed_api_token="").select_related("tenant")
    return providers.exclude(tenant__state=Tenant.State.OFFBOARDED)


def wake(provider_id: int, user_number: int | None = None) -> None:
    """A lost message costs only time: the sweep finds every provider that is due."""
    try:
        current_app.send_task(
            RECONCILE,
            (provider_id, user_number),
            queue="control",
            expires=60,
            retry=False,
            ignore_result=True,
        )
    except (OperationalError, RedisError) as error:
        log.warning("Redis did not take %s: %s", RECONCILE, error)


def reconcile_soon(provider: Provider, user_number: int | None = None) -> None:
    """Everyone, or one user by Authentik's number. Everyone follows shortly, in case the message is lost."""
    if not provider.sealed_api_token:
        raise Conflict("This provider has no API token, so its people can't be read.")
    due = timezone.now() + (RETRY if user_number else timedelta())
    Provider.objects.filter(pk=provider.pk, due_at__gt=due).update(due_at=due)
    transaction.on_commit(partial(wake, provider.pk, user_number))


@transaction.atomic
def request_reconcile(actor: Actor, provider: Provider, *, remove_missing: bool = False) -> None:
    """With `remove_missing`, staff say that those whom the provider no longer lists have really left."""
    actor.require("manage_tenant", provider.tenant)
    if remove_missing:
        actor.require_staff()
        if not provider.sealed_api_token or not provider.problem.startswith(HELD_BACK):
            raise Conflict("No removals are being held back.")
        Provider.objects.filter(pk=provider.pk).update(missing_believed=True)
    reconcile_soon(provider)
    audit.record(actor, "provider.reconcile", provider, provider.tenant, remove_missing=remove_missing)


def hear(identity: Identity, active: bool, values: Values) -> None:
    """The caller holds the tenant's lock. Only signing in brings back someone who was removed."""
    actor = speaking_for(identity.provider)
    if not active:
        remove_identity(actor, identity)
    elif identity.state == Identity.State.ACTIVE and identity.claims | values != identity.claims:
        identity.claims, identity.heard_at = identity.claims | values, timezone.now()
        identity.save(update_fields=["claims", "heard_at"])
        settle(actor, identity.provider.tenant, identity.user)


@transaction.atomic
def _apply(provider: Provider, entry: Entry, read_at: datetime) -> None:
    lock_tenant(provider.tenant)
    # A sign-in or a webhook since the reading began knows better.
    if identity := provider.identities.filter(subject=entry.subject, heard_at__lte=read_at).first():
        hear(identity, entry.active, entry.values)


def _compare(provider: Provider, entries: Sequence[Entry], read_at: datetime) -> str:
    """Returns what was held back, if anything."""
    # Where two share a subject, as with addresses, the active one is believed.
    listed = {entry.subject: entry for entry in sorted(entries, key=lambda entry: entry.active)}
    active = provider.identities.filter(state=Identity.State.ACTIVE, created_at__lte=read_at)
    known = dict(active.values_list("subject", "claims"))
    for subject in known.keys() & listed.keys():
        entry = listed[subject]
        if not entry.active or known[subject] | entry.values != known[subject]:
            _apply(provider, entry, read_at)
    missing = known.keys() - listed.keys()
    most = min(max(MOST_MISSING_ANYWAY, MOST_MISSING_SHARE * len(known)), len(known) - 1)
    if missing and len(missing) > most and not provider.missing_believed:
        return (
            f"{HELD_BACK}: Authentik doesn't list {len(missing)} of {len(known)} people. Check the subject "
            "field, and that the token may view every user. If they have left, staff can remove the missing."
        )
    for subject in missing:
        _apply(provider, Entry(subject, False, {}), read_at)
    return ""


def _tell_staff(provider: Provider, problem: str) -> None:
    staff = User.objects.filter(is_superuser=True, is_active=True).values_list("email", flat=True)
    link = f"{settings.URL_BASE}/admin/tenants/provider/{provider.pk}/change/"
    post_letter(None, staff, f"Removals at {provider} need a look", problem, link=link, button="Open it")


def reconcile(provider: Provider) -> None:
    with try_lock(f"provider {provider.pk}") as held:
        if not held:
            return
        provider.refresh_from_db()
        began, row = timezone.now(), Provider.objects.filter(pk=provider.pk)
        if provider.due_at > began:
            return
        # First, so that a webhook that comes during the reading makes it due again.
        row.update(due_at=began + timedelta(seconds=settings.PROVIDER_SECONDS), missing_believed=False)
        try:
            problem = _compare(provider, read_everyone(provider), began)
        except Unavailable as error:
            row.update(problem=f"Nobody was removed. {error}")
            row.filter(due_at__gt=timezone.now() + RETRY).update(due_at=timezone.now() + RETRY)
            return
        if problem and not provider.problem.startswith(HELD_BACK):
            _tell_staff(provider, problem)
        row.update(problem=problem, reconciled_at=began)


def reconcile_one(provider: Provider, user_number: int) -> None:
    began = timezone.now()
    try:
        entry = read_one(provider, user_number)
    except Unavailable:
        # Deleted, perhaps. Only the whole list can tell whose subject is gone.
        Provider.objects.filter(pk=provider.pk).update(due_at=began)
        reconcile(provider)
    else:
        _apply(provider, entry, began)
