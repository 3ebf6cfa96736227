from django.db import transaction

from scheduling.actions.contracts import CAPACITY_LOCK, sign_contract
from tenants.access import Actor
from tenants.actions.contracts import Terms
from tenants.actions.invitations import invite
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.actions.regions import set_regions_of
from tenants.actions.tenants import create_tenant, set_domain, update_tenant
from tenants.locks import lock_until_commit
from tenants.models import Role, Tenant

FIRST_PROJECT = "main"


@transaction.atomic
def onboard_tenant(
    actor: Actor,
    *,
    slug: str,
    name: str,
    owner: str,
    terms: Terms,
    regions: list[str],
    color: str | None = None,
    logo: bytes | None = None,
    support_email: str | None = None,
    domain: str = "",
    with_project: bool = True,
) -> Tenant:
    """All of it or none, and the owner's invitation goes out only then."""
    actor.require_staff()
    lock_until_commit(CAPACITY_LOCK)  # before the tenant's, as everywhere
    tenant = create_tenant(actor, slug, name)
    update_tenant(actor, tenant, color=color, logo=logo, support_email=support_email)
    set_domain(actor, tenant, domain)
    set_regions_of(actor, tenant, regions)
    sign_contract(actor, tenant, terms)
    invite(actor, tenant, owner, Role.OWNER)
    if with_project:
        set_role(actor, create_project(actor, tenant, FIRST_PROJECT, "Main"), owner, Role.ADMIN)
    return tenant
