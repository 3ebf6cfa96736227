from django.db import transaction
from django.utils import timezone

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.roles import role_group
from tenants.actions.tenants import announce, lock_tenant
from tenants.actions.users import ensure_user
from tenants.errors import Conflict, NotFound, Refused
from tenants.models import Membership, Project, Role, Tenant, Token
from tenants.models.projects import PROJECT_ROLES, TENANT_ROLES
from tenants.models.users import SERVING_EMAIL


def _authorise(actor: Actor, place: Tenant | Project) -> tuple[Tenant, Project | None]:
    if isinstance(place, Project):
        actor.require("manage_project", place)
        return place.tenant, place
    actor.require("manage_tenant", place)
    return place, None


def _keep_an_owner(actor: Actor, membership: Membership) -> None:
    if membership.role != Role.OWNER or actor.is_staff:
        return
    if Membership.objects.filter(tenant=membership.tenant, role=Role.OWNER).count() == 1:
        raise Conflict("The tenant would have no owner left. Make someone else an owner first.")


@transaction.atomic
def set_role(actor: Actor, place: Tenant | Project, email: str, role: str) -> bool:
    """Give someone a role in a tenant or a project. Returns whether anything changed."""
    tenant, project = _authorise(actor, place)
    roles = PROJECT_ROLES if project else TENANT_ROLES
    if role not in roles:
        raise Refused(
            f"{role!r} is not a role in a {place._meta.model_name}. Use one of: {', '.join(roles)}."
        )
    user = ensure_user(email)
    held = Membership.objects.filter(tenant=tenant, project=project, user=user)
    if held.filter(role=role).exists():
        return False
    lock_tenant(tenant)
    membership = held.first() or Membership(tenant=tenant, project=project, user=user)
    if membership.pk:
        _keep_an_owner(actor, membership)
        user.groups.remove(role_group(place, membership.role))
    membership.role = role
    membership.save()
    user.groups.add(role_group(place, role))
    audit.record(actor, "member.set", membership, tenant)
    announce(actor, tenant, f"A role was given: {membership}")
    return True


@transaction.atomic
def remove_member(actor: Actor, place: Tenant | Project, email: str) -> None:
    """Their waiting work is cancelled and their running work finishes. Tokens go with their last role."""
    tenant, project = _authorise(actor, place)
    lock_tenant(tenant)
    membership = Membership.objects.filter(tenant=tenant, project=project, user__email=email.lower()).first()
    if membership is None:
        raise NotFound(f"{email} has no role in {place.slug}.")
    if membership.user.email == SERVING_EMAIL and not actor.is_staff:
        raise Conflict(
            "The models that staff run for this project run as that user. It leaves with the last."
        )
    _keep_an_owner(actor, membership)
    user = membership.user
    user.groups.remove(role_group(place, membership.role))
    audit.record(actor, "member.remove", membership, tenant)
    announce(actor, tenant, f"A role was taken away: {membership}")
    membership.delete()
    if not Membership.objects.filter(tenant=tenant, user=user).exists():
        Token.objects.filter(tenant=tenant, user=user, revoked_at=None).update(revoked_at=timezone.now())
