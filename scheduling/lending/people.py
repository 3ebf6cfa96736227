"""Who may act in each project's namespace."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.utils import timezone

from federation.kubernetes import names
from federation.models import Cluster
from tenants.models import Membership, Project, Role, Tenant
from tenants.models.projects import SUBMITTING_ROLES
from tenants.standing import standings


@dataclass(frozen=True, slots=True)
class People:
    members: set[str] = field(default_factory=set)
    viewers: set[str] = field(default_factory=set)


def projects_on(cluster: Cluster) -> list[Project]:
    if cluster.membership == Cluster.Membership.LEAVING:
        return []
    projects = Project.objects.exclude(tenant__state=Tenant.State.OFFBOARDED).select_related("tenant")
    return [p for p in projects if p.allowed_regions is None or cluster.region in p.allowed_regions]


def people_of(projects: Sequence[Project]) -> dict[Project, People]:
    """A tenant's owners see all of its projects. Where no new work may start, members only see too."""
    now, tenants = timezone.now(), {project.tenant for project in projects}
    standing = standings(tenants, now)
    roles: dict[tuple[int, int | None], list[tuple[str, str]]] = defaultdict(list)
    active = Membership.objects.filter(tenant__in=tenants, user__is_active=True)
    for tenant_id, project_id, user_id, role in active.values_list("tenant", "project", "user", "role"):
        if project_id or role == Role.OWNER:
            roles[tenant_id, project_id].append((names.person(tenant_id, user_id), role))
    found = {}
    for project in projects:
        barred = standing[project.tenant_id].of_project(project, now).barred_because
        theirs = roles[project.tenant_id, project.pk] + roles[project.tenant_id, None]
        members = {person for person, role in theirs if role in SUBMITTING_ROLES and not barred}
        found[project] = People(members, {person for person, _ in theirs} - members)
    return found
