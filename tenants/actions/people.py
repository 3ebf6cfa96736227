"""Everyone who has a role in a tenant, whatever the project."""

from django.db import transaction
from django.db.models import OuterRef, Prefetch, QuerySet, Subquery

from tenants.access import Actor
from tenants.actions.members import remove_member
from tenants.actions.tenants import lock_tenant
from tenants.errors import NotFound
from tenants.models import Affiliation, Membership, Tenant, User


def people_of(actor: Actor, tenant: Tenant) -> QuerySet[User]:
    """Each has `held`, their roles in this tenant alone, and `institution`, a slug."""
    actor.require("manage_tenant", tenant)
    held = Membership.objects.filter(tenant=tenant)
    home = Affiliation.objects.filter(tenant=tenant, user=OuterRef("pk")).values("institution__slug")
    return (
        User.objects.filter(pk__in=held.values("user"))
        .annotate(institution=Subquery(home))
        .prefetch_related(Prefetch("memberships", held.select_related("project"), to_attr="held"))
    )


@transaction.atomic
def remove_person(actor: Actor, tenant: Tenant, email: str) -> None:
    """Take away every role that they have in the tenant."""
    actor.require("manage_tenant", tenant)
    lock_tenant(tenant)
    held = Membership.objects.filter(tenant=tenant, user__email=email.lower())
    # The role in the tenant goes last: an owner who is leaving needs it for the rest.
    places = [membership.project or tenant for membership in held.order_by("project_id")]
    if not places:
        raise NotFound(f"{email} has no role in {tenant.slug}.")
    for place in places:
        remove_member(actor, place, email, altogether=True)
