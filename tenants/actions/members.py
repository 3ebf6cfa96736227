from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.roles import role_group
from tenants.actions.tenants import announce, lock_tenant
from tenants.actions.users import ensure_user
from tenants.errors import Conflict, NotFound, Refused
from tenants.identity.doubt import question_identities
from tenants.models import Membership, Project, Role, Tenant, Token, User
from tenants.models.identities import ClaimedRole, Identity
from tenants.models.projects import PROJECT_ROLES, TENANT_ROLES
from tenants.models.ssh_keys import SshKey
from tenants.models.users import SERVING_EMAIL


def _parts(place: Tenant | Project) -> tuple[Tenant, Project | None]:
    return (place.tenant, place) if isinstance(place, Project) else (place, None)


def _authorise(actor: Actor, place: Tenant | Project) -> tuple[Tenant, Project | None]:
    actor.require("manage_project" if isinstance(place, Project) else "manage_tenant", place)
    return _parts(place)


@contextmanager
def keep_an_owner(actor: Actor, tenant: Tenant) -> Iterator[None]:
    """Only staff may leave a tenant without one. Use it inside a transaction, which the refusal undoes."""
    owners = Membership.objects.filter(tenant=tenant, role=Role.OWNER)
    had_one = not actor.is_staff and owners.exists()
    yield
    if had_one and not owners.exists():
        raise Conflict("The tenant would have no owner left. Make someone else an owner first.")


def write_role(actor: Actor, place: Tenant | Project, user: User, role: str) -> None:
    """An empty role removes theirs. The caller has the right to, and holds the tenant's lock."""
    tenant, project = _parts(place)
    held = Membership.objects.filter(tenant=tenant, project=project, user=user).first()
    if role == (held.role if held else ""):
        return
    if held:
        user.groups.remove(role_group(place, held.role))
    membership = held or Membership()
    membership.tenant, membership.project, membership.user = tenant, project, user
    if role:
        membership.role = role
        membership.save()
        user.groups.add(role_group(place, role))
        audit.record(actor, "member.set", membership, tenant)
        announce(actor, tenant, f"A role was given: {membership}")
        question_identities(user, tenant)
    else:
        audit.record(actor, "member.remove", membership, tenant)
        membership.delete()
        announce(actor, tenant, f"A role was taken away: {membership}")


def end_credentials(tenant: Tenant, user: User) -> None:
    Token.objects.filter(tenant=tenant, user=user, revoked_at=None).update(revoked_at=timezone.now())
    SshKey.objects.filter(tenant=tenant, user=user).delete()


def end_access(tenant: Tenant, user: User) -> None:
    """For someone with no role left, so that a new role brings none of it back."""
    end_credentials(tenant, user)
    Identity.objects.filter(provider__tenant=tenant, user=user).update(epoch=F("epoch") + 1)


def departed(tenant: Tenant, emails: Collection[str]) -> dict[str, str]:
    """By address, the state of those who were blocked or whom a provider removed, and who have no role."""
    identities = Identity.objects.filter(provider__tenant=tenant)
    gone = (
        identities.filter(user__email__in=emails)
        .exclude(user__in=identities.filter(state=Identity.State.ACTIVE).values("user"))
        .exclude(user__in=Membership.objects.filter(tenant=tenant).values("user"))
    )
    return dict(gone.order_by("-state").values_list("user__email", "state"))  # blocked comes last, and stays


def _check_person(actor: Actor, tenant: Tenant, user: User) -> None:
    state = departed(tenant, [user.email]).get(user.email)
    if state == Identity.State.BLOCKED:
        raise Conflict(f"{user} is blocked. An owner has to unblock them first.", "email")
    if state and not actor.can("manage_tenant", tenant):
        raise Conflict(f"Their institution has removed {user}. Only an owner can add them again.", "email")


def _spare_serving_user(actor: Actor, user: User) -> None:
    if user.email == SERVING_EMAIL and not actor.is_staff:
        raise Conflict(
            "The models that staff run for a project run as that user. It comes and goes with them."
        )


@transaction.atomic
def set_role(actor: Actor, place: Tenant | Project, email: str, role: str) -> bool:
    """Give someone a role in a tenant or a project. Returns whether their role changed.

    It outlasts whatever a provider's claims give them there.
    """
    tenant, project = _authorise(actor, place)
    roles = PROJECT_ROLES if project else TENANT_ROLES
    if role not in roles:
        raise Refused(
            f"{role!r} is not a role in a {place._meta.model_name}. Use one of: {', '.join(roles)}."
        )
    user = ensure_user(email)
    claimed = ClaimedRole.objects.filter(tenant=tenant, project=project, user=user).exclude(by_hand=role)
    same = Membership.objects.filter(tenant=tenant, project=project, user=user, role=role).exists()
    if same and not claimed.exists():
        return False
    lock_tenant(tenant)
    _spare_serving_user(actor, user)
    _check_person(actor, tenant, user)
    claimed.update(by_hand=role)
    with keep_an_owner(actor, tenant):
        write_role(actor, place, user, role)
    return not same


@transaction.atomic
def remove_member(actor: Actor, place: Tenant | Project, email: str, *, altogether: bool = False) -> None:
    """Their waiting work is cancelled and their running work finishes. Tokens go with their last role.

    A role that claims gave stays removed until the claims give another there. An owner or a billing
    contact whom a provider admits becomes a guest, unless they are removed altogether.
    """
    tenant, project = _authorise(actor, place)
    lock_tenant(tenant)
    membership = Membership.objects.filter(tenant=tenant, project=project, user__email=email.lower()).first()
    if membership is None:
        raise NotFound(f"{email} has no role in {place.slug}.")
    user = membership.user
    _spare_serving_user(actor, user)
    claimed = ClaimedRole.objects.filter(tenant=tenant, project=project, user=user)
    claimed.update(by_hand="")
    still_a_guest = membership.role != Role.GUEST and claimed.filter(role=Role.GUEST).exists()
    with keep_an_owner(actor, tenant):
        write_role(actor, place, user, Role.GUEST if still_a_guest and not altogether else "")
    if not Membership.objects.filter(tenant=tenant, user=user).exists():
        end_access(tenant, user)
