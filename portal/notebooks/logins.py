"""Signing a portal's member in to the hub: a short-lived code, which works once and for one browser."""

import re
import secrets
from collections.abc import Iterable
from datetime import timedelta

from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from portal.notebooks.actions import require_hub
from portal.signin.sessions import SessionStore
from scheduling.models.notebooks import HubLogin
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Forbidden, Refused
from tenants.models import Membership, Tenant
from tenants.sealing import digest_of

CODE_LIFE = timedelta(seconds=60)
STATE = re.compile(r"[\w-]{32,100}", re.ASCII)


def _digest(code: str, state: str) -> str:
    return digest_of(f"{state} {code}")


def _session_lasts() -> Exists:
    return Exists(Session.objects.filter(pk=OuterRef("session_key"), expire_date__gt=timezone.now()))


@transaction.atomic
def issue_code(actor: Actor, session_key: str, state: str) -> str:
    """`state` is what the hub keeps in a cookie of the browser that is to redeem the code."""
    require_hub()
    if actor.onlooker or actor.user is None:
        raise Forbidden("Only a member can open a notebook, and only their own.")
    if not STATE.fullmatch(state):
        raise Refused("This link is not one that the hub made. Open your notebook from its page.")
    code = secrets.token_urlsafe(32)
    HubLogin.objects.update_or_create(
        tenant=actor.member_of,
        user=actor.user,
        session_key=session_key,
        defaults={
            "code": _digest(code, state),
            "stamp": actor.user.get_session_auth_hash(),
            "issued_at": timezone.now(),
        },
    )
    return code


def standing(logins: QuerySet[HubLogin]) -> Iterable[HubLogin]:
    """Those that the portal itself would still let in."""
    member = Exists(Membership.objects.filter(tenant=OuterRef("tenant"), user=OuterRef("user")))
    rows = logins.filter(member, _session_lasts(), user__is_active=True).select_related("tenant", "user")
    return [
        login
        for login in rows.exclude(tenant__state=Tenant.State.OFFBOARDED)
        if login.stamp in (login.user.get_session_auth_hash(), *login.user.get_session_auth_fallback_hash())
        and SessionStore(login.session_key).load()
    ]


def find_login(login_id: str) -> HubLogin:
    for login in standing(HubLogin.objects.filter(pk=login_id)):
        return login
    raise Forbidden("You are no longer signed in.")


@transaction.atomic
def redeem_code(code: str, state: str) -> HubLogin:
    fresh = HubLogin.objects.filter(code=_digest(code, state), issued_at__gt=timezone.now() - CODE_LIFE)
    for login in standing(fresh):
        if fresh.update(code=""):
            audit.record(Actor(login.user, login.tenant), "hub.sign_in", login.user.email, login.tenant)
            return login
    raise Forbidden("That sign-in has been used, or has expired. Open your notebook again.")


def forget_logins() -> None:
    HubLogin.objects.filter(~_session_lasts()).delete()
