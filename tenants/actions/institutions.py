from django.db import transaction
from django.db.models import QuerySet

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce, lock_tenant
from tenants.actions.users import ensure_user
from tenants.errors import Conflict, NotFound
from tenants.models import Affiliation, Institution, Tenant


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
    if held.filter(institution=institution).exists():
        return False
    lock_tenant(tenant)
    affiliation = held.first() or Affiliation(tenant=tenant, user=user)
    left = {"left": affiliation.institution.slug} if affiliation.pk else {}
    affiliation.institution = institution
    affiliation.save()
    audit.record(actor, "affiliation.set", affiliation, tenant, **left)
    announce(actor, tenant, f"{user} now belongs to {institution}")
    return True


@transaction.atomic
def disaffiliate(actor: Actor, institution: Institution, email: str) -> None:
    """Their roles stay as they are."""
    tenant = institution.tenant
    actor.require("manage_tenant", tenant)
    lock_tenant(tenant)
    affiliation = Affiliation.objects.filter(institution=institution, user__email=email.lower()).first()
    if affiliation is None:
        raise NotFound(f"{email} doesn't belong to {institution.slug}.")
    audit.record(actor, "affiliation.remove", affiliation, tenant)
    announce(actor, tenant, f"{affiliation.user} no longer belongs to {institution}")
    affiliation.delete()
