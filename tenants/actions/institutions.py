from django.db import transaction
from django.db.models import QuerySet

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce, lock_tenant
from tenants.actions.users import ensure_user
from tenants.errors import Conflict, NotFound
from tenants.models import Affiliation, Institution, Tenant, User


def visible_institutions(actor: Actor) -> QuerySet[Institution]:
    """All of a tenant's for its owners and billing contacts, and their own for everyone else."""
    institutions = Institution.objects.select_related("tenant")
    if actor.is_staff:
        return institutions
    institutions = institutions.filter(tenant=actor.tenant)
    if actor.can("view_billing", actor.member_of):
        return institutions
    return institutions.filter(affiliations__user=actor.user)


@transaction.atomic
def create_institution(actor: Actor, tenant: Tenant, slug: str, name: str) -> Institution:
    actor.require("manage_tenant", tenant)
    institution = Institution(tenant=tenant)
    audit.assign(institution, {"slug": slug, "name": name})
    lock_tenant(tenant)
    if Institution.objects.filter(tenant=tenant, slug=slug).exists():
        raise Conflict(f"Tenant {tenant.slug} already has an institution {slug!r}.", "slug")
    institution.save()
    audit.record(actor, "institution.create", institution, tenant)
    announce(actor, tenant, f"Institution {institution} was created")
    return institution


@transaction.atomic
def update_institution(actor: Actor, institution: Institution, *, name: str | None = None) -> list[str]:
    """Returns the fields that changed."""
    actor.require("manage_tenant", institution.tenant)
    changed = audit.assign(institution, {"name": name})
    if changed:
        lock_tenant(institution.tenant)
        institution.save(update_fields=list(changed))
        audit.record(actor, "institution.update", institution, institution.tenant, **changed)
    return list(changed)


@transaction.atomic
def affiliate(actor: Actor, institution: Institution, email: str) -> bool:
    """They leave any other institution of the tenant's. Returns whether anything changed."""
    tenant = institution.tenant
    actor.require("manage_tenant", tenant)
    user = ensure_user(email)
    held = Affiliation.objects.filter(tenant=tenant, user=user)
    if held.filter(institution=institution, claimed=False).exists():
        return False
    lock_tenant(tenant)
    _join(actor, held.first() or Affiliation(tenant=tenant, user=user), institution, claimed=False)
    return True


def _join(actor: Actor, affiliation: Affiliation, institution: Institution, *, claimed: bool) -> None:
    moved = affiliation.pk and affiliation.institution != institution
    left = {"left": affiliation.institution.slug} if moved else {}
    affiliation.institution, affiliation.claimed = institution, claimed
    affiliation.save()
    audit.record(actor, "affiliation.set", affiliation, institution.tenant, **left)
    announce(actor, institution.tenant, f"{affiliation.user} now belongs to {institution}")


def _leave(actor: Actor, affiliation: Affiliation) -> None:
    institution = affiliation.institution
    audit.record(actor, "affiliation.remove", affiliation, institution.tenant)
    announce(actor, institution.tenant, f"{affiliation.user} no longer belongs to {institution}")
    affiliation.delete()


def follow_claimed_institution(actor: Actor, tenant: Tenant, user: User, named: Institution | None) -> None:
    """One that was set by hand stays. The caller holds the tenant's lock."""
    held = Affiliation.objects.filter(tenant=tenant, user=user).first()
    if held and (not held.claimed or held.institution == named):
        return
    if named:
        _join(actor, held or Affiliation(tenant=tenant, user=user), named, claimed=True)
    elif held:
        _leave(actor, held)


@transaction.atomic
def disaffiliate(actor: Actor, institution: Institution, email: str) -> None:
    """Their roles stay as they are."""
    tenant = institution.tenant
    actor.require("manage_tenant", tenant)
    lock_tenant(tenant)
    affiliation = Affiliation.objects.filter(institution=institution, user__email=email.lower()).first()
    if affiliation is None:
        raise NotFound(f"{email} doesn't belong to {institution.slug}.")
    _leave(actor, affiliation)
