"""Roles are django-guardian permissions, held by one group for each role of each tenant and project."""

from django.contrib.auth.models import Group
from guardian.shortcuts import assign_perm

from tenants.models import Project, Role, Tenant

ON_TENANT = {
    Role.OWNER: ("manage_tenant", "view_billing"),
    Role.BILLING: ("view_billing",),
}
ON_PROJECT = {
    Role.OWNER: ("view_project", "manage_project"),
    Role.ADMIN: ("view_project", "manage_project", "submit_work"),
    Role.MEMBER: ("view_project", "submit_work"),
    Role.VIEWER: ("view_project",),
}


def role_group(place: Tenant | Project, role: str) -> Group:
    return Group.objects.get_or_create(name=f"{place._meta.model_name}:{place.pk}:{role}")[0]


def set_up_tenant_roles(tenant: Tenant) -> None:
    for role, permissions in ON_TENANT.items():
        group = role_group(tenant, role)
        for permission in permissions:
            assign_perm(permission, group, tenant)


def set_up_project_roles(project: Project) -> None:
    for role, permissions in ON_PROJECT.items():
        group = role_group(project.tenant if role == Role.OWNER else project, role)
        for permission in permissions:
            assign_perm(permission, group, project)
