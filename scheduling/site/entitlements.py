"""What every tenant is entitled to on one cluster."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from django.db.models import F

from federation.models import Cluster
from federation.slurm.driver import Slurm
from scheduling.models import Attempt, Commitment, Share
from scheduling.policy.wanted import Entitlement, ProjectAccess
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.caps import Cap, Caps, SlotKey
from scheduling.reading.fleet import Fleet
from scheduling.reading.terms import commitments_in_force
from scheduling.site.accounts import why_nameless
from tenants import slurm_names
from tenants.identity.doubt import withheld
from tenants.models import Membership, Project, Tenant
from tenants.models.projects import SUBMITTING_ROLES
from tenants.standing import standings
from tenants.tiers import Tier

GpuLimits = dict[tuple[str, str, str], int]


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
    present, wrong = slurm.wrapper.people({name for _, _, name in members if name})
    doubtful = set(memberships.filter(withheld()).values_list("project", "user__email"))
    users, waiting = defaultdict(set), {}
    for project, email, name in members:
        if (project, email) in doubtful and not slurm.access.shared_user:
            waiting[email] = f"Waiting for {email} to confirm their address. A mail to it says how."
        elif name in present:
            users[project].add(name)
        elif name:
            waiting[email] = wrong.get(name, f"Waiting for the Unix account {name} to exist on {cluster}.")
        else:
            waiting[email] = why_nameless(email)
    return users, waiting


def _committed(cluster: Cluster, now: datetime) -> dict[int, dict[str, int]]:
    committed: dict[int, dict[str, int]] = defaultdict(dict)
    in_force = commitments_in_force(now)
    for tenant, model in Commitment.objects.filter(cluster=cluster).values_list(
        "contract__tenant", "gpu_model"
    ):
        committed[tenant][model] = in_force[tenant, cluster.name, model]
    # Guaranteed work that moves between this cluster's nodes would otherwise wait for its own source.
    incoming = Attempt.objects.filter(
        cluster=cluster,
        ended_at=None,
        waiting__gt=0,
        workload__tier=Tier.GUARANTEED,
        relieves__cluster=cluster,
        relieves__gpu_model=F("gpu_model"),
    )
    for tenant, model, units in incoming.values_list(
        "workload__project__tenant", "gpu_model", "relieves__units_held"
    ):
        if committed[tenant].get(model):
            committed[tenant][model] += math.ceil(units / UNITS_PER_GPU)
    return committed


def _limits(caps: Caps, cap: Cap, cluster: Cluster, slurm: Slurm) -> list[SlotKey]:
    """Every association on the cluster that carries a limit for this quota."""
    assert cap.quota is not None
    if not cap.by_member:
        return [SlotKey(cluster.pk, cap.account)]
    if cap.quota.institution_id and slurm.access.shared_user:
        return []
    models = {pool.place.gpu_model for pool in caps.fleet.pools if pool.place.cluster == cluster.name}
    partitions = [slurm_names.ALL_PARTITION, *map(slurm_names.model_partition, models - {""})]
    members = Membership.objects.filter(tenant=cap.tenant, role__in=SUBMITTING_ROLES)
    return [
        SlotKey(
            cluster.pk,
            member.project.slurm_account,
            slurm.access.shared_user or member.user.unix_name,
            partition,
        )
        for member in members.select_related("project__tenant", "user")
        if member.project and caps.counts(cap, member.project.pk, member.user_id)
        for partition in partitions
        if cap.reaches(cluster.pk, partition)
    ]


def _shares(cluster: Cluster, slurm: Slurm, fleet: Fleet) -> tuple[dict[int, int], dict[int, GpuLimits]]:
    """By tenant, the share of its burst ceiling and those of its quotas. Where two meet, the lower counts."""
    caps, shares = Caps(fleet), list(Share.objects.filter(cluster=cluster))
    granted = {(share.quota_id, SlotKey.of(share)): share.granted for share in shares if share.quota_id}
    limits: dict[int, GpuLimits] = defaultdict(dict)
    for cap in caps.all:
        if cap.quota and cap.gpus is not None and cap.reaches(cluster.pk):
            theirs = limits[cap.tenant.pk]
            for key in _limits(caps, cap, cluster, slurm):
                gpus = granted.get((cap.quota.pk, key), 0) // UNITS_PER_GPU
                theirs[key[1:]] = min(gpus, theirs.get(key[1:], gpus))
    return {share.tenant_id: share.granted for share in shares if not share.quota_id}, limits


def entitlements_on(
    cluster: Cluster,
    slurm: Slurm,
    associated: Collection[tuple[str, str]],
    booked: Mapping[int, int],
    now: datetime,
) -> Entitlements:
    """`associated` has the account and the user of each association that the cluster has now."""
    users, waiting = _unix_users(cluster, slurm)
    open_attempts = Attempt.objects.filter(cluster=cluster, ended_at=None, sent_at__isnull=False).order_by()
    working = defaultdict(set)
    for project_id, user in open_attempts.values_list("workload__project", "unix_user").distinct():
        working[project_id].add(user)

    everyone = list(Tenant.objects.all())
    standing, projects = standings(everyone, now), defaultdict(list)
    for project in Project.objects.filter(tenant__in=everyone).select_related("tenant"):
        leaving = {
            u for u in working[project.pk] - users[project.pk] if (project.slurm_account, u) in associated
        }
        resident = (regions := project.allowed_regions) is None or cluster.region in regions
        halted = project.pk in standing[project.tenant_id].halts
        is_open = resident and not project.expired_by(now) and not halted
        access = ProjectAccess(project.slug, frozenset(users[project.pk]), frozenset(leaving), is_open)
        projects[project.tenant_id].append(access)
    tenants = [
        tenant
        for tenant in everyone
        if tenant.state != Tenant.State.OFFBOARDED or any(access.leaving for access in projects[tenant.pk])
    ]
    committed = _committed(cluster, now)
    fleet = Fleet(now)
    burst_shares, gpu_limits = _shares(cluster, slurm, fleet)
    has_peers = any(other != cluster and not other.observed for other in fleet.clusters.values())
    entitled = (
        Entitlement(
            tenant=tenant.slug,
            open=not standing[tenant.pk].closed_because,
            may_submit=cluster.membership != Cluster.Membership.DRAINING,
            burst=standing[tenant.pk].burst,
            burst_share=burst_shares.get(tenant.pk, 0),
            burst_is_shared=has_peers and standing[tenant.pk].burst > 0,
            gpu_limits=gpu_limits[tenant.pk],
            booked=booked.get(tenant.pk, 0),
            priority=standing[tenant.pk].priority,
            committed=committed[tenant.pk],
            projects=tuple(projects[tenant.pk]),
        )
        for tenant in tenants
    )
    return Entitlements(tuple(entitled), waiting)
