"""Ending what an identity gives: when its provider says so, or by hand."""

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.members import end_access, end_credentials, keep_an_owner, write_role
from tenants.actions.tenants import announce, lock_tenant
from tenants.errors import Conflict, Forbidden, NotFound
from tenants.identity.roles import settle
from tenants.models import Membership
from tenants.models.identities import ClaimedRole, Identity


def visible_identities(actor: Actor) -> QuerySet[Identity]:
    """All of a tenant's for its owners, and their own for everyone else."""
    identities = Identity.objects.select_related("provider__tenant", "user")
    if actor.is_staff:
        return identities
    identities = identities.filter(provider__tenant=actor.tenant)
    return identities if actor.can("manage_tenant", actor.member_of) else identities.filter(user=actor.user)


def _lock(identity: Identity) -> None:
    lock_tenant(identity.provider.tenant)
    try:
        identity.refresh_from_db()
    except Identity.DoesNotExist:
        raise NotFound("There is no such identity.") from None


def _enter(actor: Actor, identity: Identity, state: str, action: str) -> None:
    identity.state, identity.claims, identity.heard_at = state, {}, timezone.now()
    identity.epoch += 1
    identity.save()
    audit.record(actor, action, identity, identity.provider.tenant)


def _expel(actor: Actor, identity: Identity) -> None:
    """Every role goes, those given by hand too."""
    tenant, user = identity.provider.tenant, identity.user
    for held in Membership.objects.filter(tenant=tenant, user=user).select_related("project__tenant"):
        write_role(actor, held.project or tenant, user, "")
    ClaimedRole.objects.filter(tenant=tenant, user=user).update(by_hand="")
    end_access(tenant, user)


def remove_identity(actor: Actor, identity: Identity) -> None:
    """Its provider no longer knows them. The caller holds the tenant's lock."""
    if identity.state != Identity.State.ACTIVE:
        return
    tenant, user = identity.provider.tenant, identity.user
    _enter(actor, identity, Identity.State.REMOVED, "identity.remove")
    if Identity.objects.filter(provider__tenant=tenant, user=user, state=Identity.State.ACTIVE).exists():
        announce(actor, tenant, f"The logins of {identity} ended")
    else:
        _expel(actor, identity)
    settle(actor, tenant, user)


@transaction.atomic
def block_identity(actor: Actor, identity: Identity) -> None:
    """They lose every role in the tenant, and none of its providers signs them in."""
    tenant, user = identity.provider.tenant, identity.user
    actor.require("manage_tenant", tenant)
    if user == actor.user:
        raise Conflict("You can't block yourself.")
    _lock(identity)
    for each in Identity.objects.filter(provider__tenant=tenant, user=user).exclude(state="blocked"):
        _enter(actor, each, Identity.State.BLOCKED, "identity.block")
    _expel(actor, identity)
    settle(actor, tenant, user)
    identity.refresh_from_db()


@transaction.atomic
def unblock_identity(actor: Actor, identity: Identity) -> None:
    """Their claims give them roles again when they next sign in."""
    tenant = identity.provider.tenant
    actor.require("manage_tenant", tenant)
    _lock(identity)
    for each in Identity.objects.filter(provider__tenant=tenant, user=identity.user, state="blocked"):
        _enter(actor, each, Identity.State.REMOVED, "identity.unblock")
    identity.refresh_from_db()


@transaction.atomic
def unlink_identity(actor: Actor, identity: Identity) -> None:
    """Its logins end, and the roles that its claims gave go. Roles given by hand stay."""
    tenant, user = identity.provider.tenant, identity.user
    _lock(identity)
    if user != actor.user or identity.state == Identity.State.BLOCKED or actor.onlooker:
        actor.require("manage_tenant", tenant)
    elif not actor.can("manage_tenant", tenant):
        # Linking again would bring back a role that was taken away by hand.
        held = set(Membership.objects.filter(tenant=tenant, user=user).values_list("project", "role"))
        claimed = ClaimedRole.objects.filter(tenant=tenant, user=user)
        if any(not {(row.project_id, row.role)} & held for row in claimed.exclude(role="guest")):
            raise Forbidden("A role that it gave you was changed by hand, so only an owner can unlink it.")
        # The provider could then no longer take away the roles that were given by hand.
        from_claims = {(row.project_id, row.role) for row in claimed.filter(by_hand="")}
        if held - from_claims:
            raise Forbidden("You have roles that it didn't give you, so only an owner can unlink it.")
    audit.record(actor, "identity.unlink", identity, tenant)
    announce(actor, tenant, f"The logins of {identity} ended")
    if not identity.confirmed:
        end_credentials(tenant, user)  # whoever made them may not be whoever links next
    Identity.objects.filter(pk=identity.pk).delete()
    with keep_an_owner(actor, tenant):
        settle(actor, tenant, user)
