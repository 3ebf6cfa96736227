import secrets
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django_scopes import scopes_disabled

from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Forbidden, NotFound, Refused, validate_fields
from tenants.identity.doubt import doubted
from tenants.models import Tenant, Token, User
from tenants.sealing import digest_of

DEFAULT_DAYS = 90
MOST_DAYS = 730
LAST_USED_STEP = timedelta(minutes=1)


def _holder(user: User, tenant: Tenant | None) -> Actor | None:
    return Actor.member(user, tenant) if tenant else Actor.staff(user)


def visible_tokens(actor: Actor) -> QuerySet[Token]:
    tokens = Token.objects.select_related("user", "tenant")
    return tokens if actor.is_staff else tokens.filter(user=actor.user, tenant=actor.tenant)


@transaction.atomic
def create_token(
    actor: Actor,
    user: User,
    tenant: Tenant | None,
    *,
    name: str = "",
    days: int = DEFAULT_DAYS,
    secret: str = "",
) -> tuple[Token, str]:
    """Returns the row, and the secret, which can't be had again."""
    if not actor.is_staff and (user, tenant) != (actor.user, actor.tenant):
        raise Forbidden("Only staff can make a token for someone else.")
    if _holder(user, tenant) is None:
        raise Refused(f"{user} has no role in {tenant.slug}." if tenant else f"{user} is not staff.")
    if not 1 <= days <= MOST_DAYS:
        raise Refused(f"A token lasts from 1 to {MOST_DAYS} days.", "days")
    secret = secret or f"mg_{secrets.token_urlsafe(32)}"
    token = Token(user=user, tenant=tenant, name=name, digest=digest_of(secret), hint=secret[:8])
    token.expires_at = timezone.now() + timedelta(days=days)
    validate_fields(token, ["name"])
    token.save()
    audit.record(actor, "token.create", token, tenant, days=days)
    return token, secret


@transaction.atomic
def revoke_token(actor: Actor, token: Token) -> None:
    if not visible_tokens(actor).filter(pk=token.pk).exists():
        raise NotFound("There is no such token.")
    if token.revoked_at is None:
        token.revoked_at = timezone.now()
        token.save(update_fields=["revoked_at"])
        audit.record(actor, "token.revoke", token, token.tenant)


@scopes_disabled()
def actor_for_token(secret: str) -> Actor | None:
    """Who holds this token, if it is still good. Its tenant isn't known until it is found."""
    token = (
        Token.objects.select_related("user", "tenant").filter(~doubted(), digest=digest_of(secret)).first()
    )
    if token is None or not token.usable:
        return None
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > LAST_USED_STEP:
        Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return _holder(token.user, token.tenant)
