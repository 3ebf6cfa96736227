from django.db import transaction

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce
from tenants.errors import Conflict, Refused, validate_fields
from tenants.locks import lock_until_commit
from tenants.models import Tenant, User


def ensure_user(email: str) -> User:
    """Find or make the user. A new one has no password, and sets one through "Forgot your password"."""
    user = User(email=email.strip().lower())
    validate_fields(user, ["email"])
    user.set_unusable_password()
    return User.objects.get_or_create(email=user.email, defaults={"password": user.password})[0]


@transaction.atomic
def create_user(actor: Actor, email: str) -> User:
    actor.require_staff()
    if User.objects.filter(email=email.strip().lower()).exists():
        raise Conflict(f"There is already a user {email.lower()}.", "email")
    user = ensure_user(email)
    audit.record(actor, "user.create", user, None)
    return user


def _set_uid(user: User, uid: int | None) -> dict[str, list[str]]:
    if uid == user.unix_uid:
        return {}
    if uid is not None:
        if not (user.unix_name and 1000 <= uid < 2**31):
            raise Refused("A person's uid is 1000 or more, and goes with a Unix name.", "unix_uid")
        lock_until_commit("Unix names")
        if holder := User.objects.filter(unix_uid=uid).first():
            raise Conflict(f"The uid {uid} already belongs to {holder}.", "unix_uid")
    before, user.unix_uid = user.unix_uid, uid
    return {"unix_uid": [str(before), str(uid)]}


@transaction.atomic
def update_user(
    actor: Actor,
    user: User,
    *,
    name: str | None = None,
    unix_name: str | None = None,
    unix_uid: int | None = None,
    active: bool | None = None,
    staff: bool | None = None,
) -> list[str]:
    """Returns the fields that changed. Only staff may say whose Unix account is whose.

    A uid of 0 clears it, and so does a new Unix name that comes without one.
    """
    actor.require_staff()
    if user == actor.user and False in (active, staff):
        raise Refused("You can't lock yourself out. Ask another member of staff.")
    changed = audit.assign(
        user, {"name": name, "unix_name": unix_name, "is_active": active, "is_superuser": staff}
    )
    if "unix_name" in changed and unix_name:
        lock_until_commit("Unix names")
        if holder := User.objects.filter(unix_name=unix_name).exclude(pk=user.pk).first():
            raise Conflict(f"The Unix account {unix_name} already belongs to {holder}.", "unix_name")
    if unix_uid is not None or "unix_name" in changed:
        changed |= _set_uid(user, unix_uid or None)
    if user.unix_managed and changed.keys() & {"unix_name", "unix_uid"}:
        changed |= audit.assign(user, {"unix_managed": False})
    if changed:
        user.save(update_fields=list(changed))
        audit.record(actor, "user.update", user, None, **changed)
    if changed.keys() & {"unix_name", "unix_uid", "is_active"}:
        announce(actor, None, f"The account of {user} changed")
    if "is_active" in changed and not user.is_active:
        for tenant in Tenant.objects.filter(memberships__user=user).distinct():
            announce(actor, tenant, f"The account of {user} was deactivated")  # which closes their sockets
    return list(changed)
