from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.errors import Conflict, Forbidden, NotFound, validate_fields
from tenants.locks import lock_until_commit
from tenants.models import Membership
from tenants.models.ssh_keys import SshKey
from tenants.public_keys import read_public_key

MOST_KEYS = 20
LEAVING = Actor(rule="SSH keys go with their owner's last role")


def visible_ssh_keys(actor: Actor) -> QuerySet[SshKey]:
    keys = SshKey.objects.select_related("user", "tenant")
    return keys if actor.is_staff else keys.filter(user=actor.user, tenant=actor.tenant)


@transaction.atomic
def add_ssh_key(actor: Actor, key: str, name: str = "") -> SshKey:
    """Only for oneself: whoever adds a key can be that person on a cluster."""
    tenant, user = actor.member_of, actor.user
    if user is None or actor.onlooker:
        raise Forbidden("Only a member can add an SSH key.")
    public = read_public_key(key)
    lock_until_commit(f"SSH keys of {user.pk}")
    held = visible_ssh_keys(actor)
    if held.filter(fingerprint=public.fingerprint).exists():
        raise Conflict("You have added this key already.", "key")
    if held.count() >= MOST_KEYS:
        raise Conflict(f"You have {MOST_KEYS} keys, which is the most. Remove one first.", "key")
    row = SshKey(user=user, tenant=tenant, key=public.line, fingerprint=public.fingerprint)
    row.name = name or public.comment[:100]
    validate_fields(row, ["name"])
    row.save()
    audit.record(actor, "ssh_key.add", row, tenant, type=row.type)
    post_letter(
        tenant,
        [user.email],
        "An SSH key was added to your account",
        f"The {row.type} key with the fingerprint {row.fingerprint} can now log in to the clusters as you."
        "\n\nIf you did not add it, remove it now and tell your administrator.",
        link=f"{tenant.portal_url}/ssh-keys/",
        button="See your keys",
    )
    return row


def _remove(actor: Actor, key: SshKey) -> None:
    if SshKey.objects.filter(pk=key.pk).delete()[0]:
        audit.record(actor, "ssh_key.remove", key, key.tenant)


@transaction.atomic
def remove_ssh_key(actor: Actor, key: SshKey) -> None:
    """Sessions that are open stay open."""
    if not visible_ssh_keys(actor).filter(pk=key.pk).exists():
        raise NotFound("There is no such SSH key.")
    _remove(actor, key)


@transaction.atomic
def drop_keys_of_leavers() -> None:
    """They stopped working with the role. This keeps them from coming back with a new one."""
    roles = Membership.objects.filter(user=OuterRef("user"), tenant=OuterRef("tenant"))
    for key in SshKey.objects.exclude(Exists(roles)).select_related("user", "tenant"):
        _remove(LEAVING, key)
