from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.roles import set_up_project_roles
from tenants.actions.tenants import announce, lock_tenant
from tenants.errors import Conflict, Refused
from tenants.models import Project, Tenant

LATE = timedelta(minutes=15)  # a form that says "now" is sent a little later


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


@transaction.atomic
def set_expiry(actor: Actor, project: Project, expires_at: datetime | None) -> bool:
    """None is never. A time to come reopens a project that has expired. Returns whether it changed."""
    actor.require("manage_tenant", project.tenant)
    lock_tenant(project.tenant)
    project.refresh_from_db(fields=["expires_at"])
    was, now = project.expires_at, timezone.now()
    if expires_at == was:
        return False
    if expires_at and expires_at < now - LATE:
        raise Refused("That time has passed. To close the project now, give the present time.", "expires_at")
    if expires_at and expires_at.year > 9000:
        raise Refused("That is too far off. For a project that never expires, give no time.", "expires_at")
    if expires_at and project.tenant.house:
        raise Refused("The shared models run in this project, so it can't expire.", "expires_at")
    project.expires_at = expires_at and max(expires_at, now)
    project.save(update_fields=["expires_at"])
    moments = [moment and moment.isoformat() for moment in (was, project.expires_at)]
    audit.record(actor, "project.term", project, project.tenant, expires_at=moments)
    if was and was <= now and not project.expired:
        announce(actor, project.tenant, f"Project {project} was reopened")
    return True
