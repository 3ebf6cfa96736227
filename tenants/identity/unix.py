"""Taking a Unix account from claims."""

import re

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import Q

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce
from tenants.identity.claims import Person
from tenants.locks import lock_until_commit
from tenants.models import User
from tenants.models.identities import Identity, Provider


def _objection(provider: Provider, user: User, name: str, uid: str) -> str:
    assert provider.first_uid is not None
    assert provider.last_uid is not None
    if not re.fullmatch("[0-9]{1,10}", uid) or not provider.first_uid <= int(uid) <= provider.last_uid:
        return f"its uid, {uid[:20]!r}, is not from {provider.first_uid} to {provider.last_uid}"
    try:
        User._meta.get_field("unix_name").clean(name, user)
    except ValidationError:
        name = ""
    if name in ("", settings.SERVING_USER):
        return "that is not a person's Unix user name"
    if user.unix_name:
        same = user.unix_name == name and user.unix_uid in (None, int(uid))
        return "" if same else "they already have another"
    if User.objects.filter(Q(unix_name=name) | Q(unix_uid=int(uid))).exclude(pk=user.pk).exists():
        return "its name or its uid is someone else's"
    return ""


def take_unix_account(actor: Actor, identity: Identity, person: Person) -> None:
    """A claim that can't be taken is recorded, and they sign in without it. The caller saves the identity."""
    provider, user, name = identity.provider, identity.user, person.unix_name
    if provider.first_uid is None or not (name or person.unix_uid):
        identity.problem = ""
        return
    lock_until_commit("Unix names")
    user.refresh_from_db(fields=["unix_name", "unix_uid"])
    objection = _objection(provider, user, name, person.unix_uid)
    problem = objection and f"The Unix account {name[:40]!r} was not taken: {objection}."
    if problem and problem != identity.problem:
        audit.record(actor, "identity.unix_refused", identity, provider.tenant, problem=problem)
    identity.problem = problem
    if not problem and not user.unix_name:
        user.unix_name, user.unix_uid, user.unix_managed = name, int(person.unix_uid), False
        user.save(update_fields=["unix_name", "unix_uid", "unix_managed"])
        identity.unix_name = name
        audit.record(actor, "identity.unix", identity, provider.tenant, name=name, uid=user.unix_uid)
        announce(actor, provider.tenant, f"{user} is now the Unix user {name}")
