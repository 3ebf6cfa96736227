"""What every tenant is entitled to on one cluster."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from federation.models import Cluster
from federation.slurm.driver import Slurm
from scheduling.models import Attempt, Commitment
from scheduling.policy.wanted import Entitlement, ProjectAccess
from tenants.models import Membership, Project, Tenant
from tenants.models.projects import SUBMITTING_ROLES
from tenants.standing import standings


@dataclass(frozen=True)
class Entitlements:
    tenants: tuple[Entitlement, ...]
    waiting: dict[str, str]  # by email address: why a member has no association yet


def _unix_users(cluster: Cluster, slurm: Slurm) -> tuple[dict[int, set[str]], dict[str, str]]:
    memberships = Membership.objects.filter(role__in=SUBMITTING_ROLES, user__is_active=True)
    members = [
        (project, email, slurm.access.shared_user or unix_name)
        for project, email, unix_name in memberships.values_list("project", "user__email", "user__unix_name")
    ]
    present = slurm.people({name for _, _, name in members if name})
    users, waiting = defaultdict(set), {}
    for project, email, name in members:
        if name in present:
            users[project].add(name)
        elif name:
            waiting[email] = f"Waiting for the Unix account {name} to exist on {cluster}."
        else:
            waiting[email] = f"Waiting for staff to give {email} a Unix name."
    return users, waiting


def _committed(cluster: Cluster, now: datetime) -> dict[int, dict[str, int]]:
    committed: dict[int, dict[str, int]] = defaultdict(dict)
    for row in Commitment.objects.filter(cluster=cluster).select_related("contract"):
        models = committed[row.contract.tenant_id]
        models[row.gpu_model] = models.get(row.gpu_model, 0) + (
            row.gpus if row.starts <= now < row.ends else 0
        )
    return committed


def entitlements_on(
    cluster: Cluster, slurm: Slurm, associated: Collection[tuple[str, str]], now: datetime
) -> Entitlements:
    """`associated` has the account and the user of each association that the cluster has now."""
    users, waiting = _unix_users(cluster, slurm)
    open_attempts = Attempt.objects.filter(cluster=cluster, ended_at=None, sent_at__isnull=False).order_by()
    working = defaultdict(set)
    for project_id, user in open_attempts.values_list("workload__project", "unix_user").distinct():
        working[project_id].add(user)

    projects = defaultdict(list)
    for project in Project.objects.select_related("tenant"):
        leaving = {
            u for u in working[project.pk] - users[project.pk] if (project.slurm_account, u) in associated
        }
        access = ProjectAccess(project.slug, frozenset(users[project.pk]), frozenset(leaving))
        projects[project.tenant_id].append(access)
    tenants = [
        tenant
        for tenant in Tenant.objects.all()
        if tenant.state != Tenant.State.OFFBOARDED or any(access.leaving for access in projects[tenant.pk])
    ]
    standing, committed = standings(tenants, now), _committed(cluster, now)
    entitled = (
        Entitlement(
            tenant=tenant.slug,
            open=not standing[tenant.pk].closed_because,
            may_submit=cluster.membership != Cluster.Membership.DRAINING,
            burst=standing[tenant.pk].burst,
            priority=standing[tenant.pk].priority,
            committed=committed[tenant.pk],
            projects=tuple(projects[tenant.pk]),
        )
        for tenant in tenants
    )
    return Entitlements(tuple(entitled), waiting)
