from django.db import transaction

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.roles import set_up_project_roles
from tenants.actions.tenants import announce, lock_tenant
from tenants.errors import Conflict
from tenants.models import Project, Tenant


@transaction.atomic
def create_project(actor: Actor, tenant: Tenant, slug: str, name: str, description: str = "") -> Project:
    actor.require("manage_tenant", tenant)
    project = Project(tenant=tenant)
    audit.assign(project, {"slug": slug, "name": name, "description": description})
    lock_tenant(tenant)
    if Project.objects.filter(tenant=tenant, slug=slug).exists():
        raise Conflict(f"Tenant {tenant.slug} already has a project {slug!r}.", "slug")
    project.save()
    set_up_project_roles(project)
    audit.record(actor, "project.create", project, tenant)
    announce(actor, tenant, f"Project {project} was created")
    return project


@transaction.atomic
def update_project(
    actor: Actor, project: Project, *, name: str | None = None, description: str | None = None
) -> list[str]:
    """Returns the fields that changed."""
    actor.require("manage_project", project)
    changed = audit.assign(project, {"name": name, "description": description})
    if changed:
        lock_tenant(project.tenant)
        project.save(update_fields=list(changed))
        audit.record(actor, "project.update", project, project.tenant, **changed)
    return list(changed)
