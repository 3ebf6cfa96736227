"""Whose account a provider's subject signs in to. An address alone never opens one that is in use."""

from django.core.cache import cache
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _
from django_scopes import scopes_disabled

from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.actions.tenants import announce, lock_tenant
from tenants.actions.users import ensure_user
from tenants.errors import Conflict, Forbidden, Refused
from tenants.identity.claims import Person
from tenants.identity.doubt import in_doubt
from tenants.identity.roles import given_by, settle, speaking_for
from tenants.identity.unix import take_unix_account
from tenants.models import Membership, Token, User
from tenants.models.identities import Identity, Provider
from tenants.models.users import SERVING_EMAIL

CONFIRM_MINUTES = 30
LETTERS_AN_HOUR = 5


class Unproved(Exception):
    """They must first show that the account with this address is theirs."""

    def __init__(self, email: str) -> None:
        super().__init__(email)
        self.email = email


def _no_role(provider: Provider) -> Forbidden:
    return Forbidden(
        _("You have no role in %(tenant)s. Ask one of its owners to add you.") % {"tenant": provider.tenant}
    )


def known_identity(provider: Provider, person: Person) -> Identity | None:
    return provider.identities.select_related("user").filter(subject=person.subject).first()


def _address(provider: Provider, person: Person) -> str:
    try:
        return User._meta.get_field("email").clean(person.email, None)
    except ValidationError:
        message = _("%(provider)s gave no email address for you. Ask whoever runs it to release one.")
        raise Refused(message % {"provider": provider.name}) from None


@scopes_disabled()
def _unused(user: User, provider: Provider) -> bool:
    """As it is for someone who was invited or imported by this tenant, and has never come."""
    return not (
        user.last_login
        or user.has_usable_password()
        or user.is_superuser
        or (user.unix_name and not user.unix_managed)
        or Membership.objects.filter(user=user).exclude(tenant=provider.tenant).exists()
        or Identity.objects.filter(user=user).exists()
        or Token.objects.filter(user=user).exists()
    )


def _vouched_for(provider: Provider, person: Person) -> User:
    email = _address(provider, person)
    member = Membership.objects.filter(tenant=provider.tenant, user__email=email)
    if not given_by([(provider, person.values)]).roles and not member.exists():
        raise _no_role(provider)
    if person.verified and email.rpartition("@")[2] in provider.domains:
        user = ensure_user(email)
        if _unused(user, provider):
            return user
    raise Unproved(email)


def _require_open(provider: Provider, user: User) -> None:
    if user.is_superuser:
        raise Forbidden(_("Staff sign in with a password, never through a tenant's provider."))
    blocked = Identity.objects.filter(provider__tenant=provider.tenant, state=Identity.State.BLOCKED)
    if not user.is_active or user.email == SERVING_EMAIL or blocked.filter(user=user).exists():
        raise Forbidden(_("Your account is closed to %(tenant)s.") % {"tenant": provider.tenant})


def _link(provider: Provider, person: Person, user: User) -> Identity:
    if provider.identities.filter(user=user).exists():
        message = _(
            "This account is linked to another at %(provider)s. Ask an owner to unlink that one first."
        )
        raise Conflict(message % {"provider": provider.name})
    identity = Identity.objects.create(provider=provider, subject=person.subject, user=user)
    audit.record(speaking_for(provider), "identity.link", identity, provider.tenant, sub=person.subject)
    return identity


def _find(provider: Provider, person: Person, proved: str) -> Identity:
    identity = known_identity(provider, person)
    if identity is None:
        user = ensure_user(proved) if proved else _vouched_for(provider, person)
        _require_open(provider, user)
        return _link(provider, person, user)
    _require_open(provider, identity.user)
    if proved and proved != identity.user.email:
        raise Conflict(_("That identity is already linked to another account."))
    if not proved and in_doubt().filter(pk=identity.pk).exists():
        raise Unproved(identity.user.email)
    if identity.state == Identity.State.REMOVED and identity.heard_at.timestamp() > person.asked_at:
        raise Forbidden(_("You were removed while you were signing in."))
    return identity


@transaction.atomic
def _record(provider: Provider, person: Person, proved: str) -> Identity:
    actor, tenant = speaking_for(provider), provider.tenant
    lock_tenant(tenant)
    identity = _find(provider, person, proved)
    if proved and not identity.confirmed:
        if in_doubt().filter(pk=identity.pk).exists():
            identity.epoch += 1  # the logins that the doubt ended don't come back
            announce(actor, tenant, f"{identity.user} confirmed their address")
        identity.confirmed = True
        audit.record(actor, "identity.confirm", identity, tenant)
    if identity.state != Identity.State.ACTIVE:
        identity.state = Identity.State.ACTIVE
        audit.record(actor, "identity.return", identity, tenant)
    # A confirmation may come late, and what has been heard meanwhile is newer.
    if not (proved and identity.signed_in_at and identity.heard_at.timestamp() > person.asked_at):
        identity.claims |= person.values
    identity.heard_at = identity.signed_in_at = timezone.now()
    take_unix_account(actor, identity, person)
    identity.save()
    if person.name:
        User.objects.filter(pk=identity.user_id, name="").update(name=person.name)
    settle(actor, tenant, identity.user)
    return identity


def arrive(provider: Provider, person: Person, *, proved: str = "") -> Identity:
    """`proved` is the address of an account that they have shown to be theirs. May raise Unproved."""
    identity = _record(provider, person, proved)
    # Outside the transaction, so that roles which the claims no longer give stay removed.
    if not Membership.objects.filter(tenant=provider.tenant, user=identity.user).exists():
        raise _no_role(provider)
    identity.refresh_from_db(fields=["epoch"])
    return identity


def _count_letter(provider: Provider, about: str) -> None:
    key = f"provider-letters:{provider.pk}:{salted_hmac('tenants.identity.letters', about).hexdigest()}"
    cache.add(key, 0, 3600)
    if cache.incr(key) > LETTERS_AN_HOUR:
        raise Refused(_("Too many confirmations have been sent. Try again in an hour."))


def ask_by_mail(provider: Provider, person: Person, email: str, link: str) -> None:
    """With no link, the letter says how else to do it. Only its reader learns which it was."""
    _count_letter(provider, f"to {email}")
    _count_letter(provider, f"for {person.subject}")
    names = {"provider": provider.name, "tenant": provider.tenant, "minutes": CONFIRM_MINUTES}
    asked = _("Someone signed in to %(tenant)s through %(provider)s, and gave your address.")
    how = (
        _("If that was you, open the link in the same browser, within %(minutes)s minutes.")
        if link
        else _(
            "Mail is not enough to link an account like yours. If that was you, sign in with your "
            "password, and link it under Linked accounts. Staff accounts can't be linked."
        )
    )
    otherwise = _("If it wasn't you, do nothing, and don't pass this mail on.")
    body = f"{asked}\n\n{how}\n\n{otherwise}" % names
    post_letter(
        provider.tenant, [email], _("Confirm your address"), body, link=link, button=link and _("Confirm")
    )
