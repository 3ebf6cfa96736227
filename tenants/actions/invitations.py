"""Telling someone that they have a role. Whoever can't sign in yet gets a link to choose a password."""

import secrets
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.actions.members import set_role
from tenants.errors import Conflict
from tenants.models import Membership, Project, Tenant, User
from tenants.models.invitations import Invitation
from tenants.sealing import digest_of

VALID_DAYS = 14
AGAIN_AFTER = timedelta(minutes=10)
MOST_A_DAY = 5000


def _send_link(actor: Actor, tenant: Tenant, user: User, news: str) -> bool:
    now, sent = timezone.now(), Invitation.objects.filter(tenant=tenant)
    if sent.filter(user=user, created_at__gt=now - AGAIN_AFTER).exists():
        return False
    if sent.filter(created_at__gt=now - timedelta(days=1)).count() >= MOST_A_DAY:
        raise Conflict(f"A tenant can send {MOST_A_DAY:,} invitations a day. Add the rest tomorrow.")
    sent.filter(created_at__lt=now - timedelta(days=VALID_DAYS)).delete()
    secret = secrets.token_urlsafe(32)
    invitation = Invitation.objects.create(tenant=tenant, user=user, digest=digest_of(secret))
    audit.record(actor, "invitation.send", invitation, tenant)
    post_letter(
        tenant,
        [user.email],
        _("You are invited"),
        f"{news}\n\n" + _("The link works once, for %(days)s days.") % {"days": VALID_DAYS},
        link=f"{tenant.home_url}/accounts/invitation/{secret}/",
        button=_("Accept the invitation"),
    )
    return True


@transaction.atomic
def invite(actor: Actor, place: Tenant | Project, email: str, role: str) -> bool:
    """Give a role, and say so by mail. For a newcomer who has it already, send the link again.

    Returns whether anything changed or was sent.
    """
    tenant, project = (place.tenant, place) if isinstance(place, Project) else (place, None)
    email = email.strip().lower()
    known = Membership.objects.filter(tenant=tenant, project=project, user__email=email).exists()
    changed = set_role(actor, place, email, role)
    user = User.objects.get(email=email)
    with translation.override(user.language or settings.LANGUAGE_CODE):
        news = _("%(who)s gave you the %(role)s role in %(place)s.")
        news %= {"who": actor.user or tenant.name, "role": role, "place": place.name}
        if user.is_newcomer and not (known and changed):
            return _send_link(actor, tenant, user, news) or changed
        if changed and not known and user != actor.user:
            if not user.has_usable_password():
                news += " " + _(
                    "If your institution isn't offered there, choose a password from the sign-in page."
                )
            subject = _("You were added to %(place)s") % {"place": place.name}
            post_letter(
                tenant, [email], subject, news, link=f"{tenant.portal_url}/", button=_("Open the portal")
            )
    return changed


def invited_user(tenant: Tenant, secret: str) -> User | None:
    """None once they have signed in by any means, or have lost their role."""
    since = timezone.now() - timedelta(days=VALID_DAYS)
    invitation = Invitation.objects.filter(
        tenant=tenant, digest=digest_of(secret), created_at__gt=since
    ).first()
    if invitation and invitation.user.is_newcomer and Actor.member(invitation.user, tenant):
        return invitation.user
    return None


@transaction.atomic
def accept_invitation(tenant: Tenant, secret: str, name: str, password: str) -> User:
    invited = invited_user(tenant, secret)
    user = invited and User.objects.select_for_update().get(pk=invited.pk)
    if user is None or not user.is_newcomer:
        raise Conflict("This invitation has been used, or it has expired.")
    audit.assign(user, {"name": name or None})
    user.set_password(password)
    user.save(update_fields=["name", "password"])
    audit.record(Actor(user, tenant), "invitation.accept", user, tenant)
    return user
