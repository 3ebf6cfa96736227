"""The accounts, QOS and partitions that a cluster should have."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from federation.slurm.records import Association, Partition, Policy, Qos, Reservation
from scheduling.policy.tiers import TierTimes
from scheduling.policy.weights import UNITS_PER_GPU, Weights, memory_per_cpu, weights_of
from tenants import slurm_names as names
from tenants.tiers import Tier

# A contract's priority, from 0 to 100, never lifts a job past a stronger tier.
BASE_PRIORITY = {Tier.GUARANTEED: 1000, Tier.FLEXIBLE: 500, Tier.RECLAIMABLE: 1}
CLOSED_ACCOUNT = {"GrpJobs": "0", "GrpSubmit": "0"}
NO_SUBMISSIONS = {"GrpSubmit": "0"}
CLOSED_USER = {"MaxJobs": "0", "MaxSubmit": "0"}


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    gpu_model: str
    gpus: int
    cpus: int
    memory_mb: int


@dataclass(frozen=True, slots=True)
class ProjectAccess:
    slug: str
    users: frozenset[str]
    # No longer members, but Slurm keeps an association for as long as it has a job.
    leaving: frozenset[str] = frozenset()
    open: bool = True  # not where its data may not go, nor once it has expired


@dataclass(frozen=True, slots=True, kw_only=True)
class Entitlement:
    tenant: str
    open: bool
    may_submit: bool = True  # if not, what is already queued still runs
    burst: int
    burst_share: int  # this cluster's part of it, in billing units
    priority: int
    committed: Mapping[str, int]  # by model; 0 keeps the QOS of a commitment that has ended or not begun
    projects: tuple[ProjectAccess, ...]
    booked: int = 0  # GPUs in its reservations
    # The shares of its quotas, by account, user and partition
    gpu_limits: Mapping[tuple[str, str, str], int] = field(default_factory=dict)
    burst_is_shared: bool = False


def _all_qos(cluster: str, tenants: Sequence[Entitlement], times: Mapping[Tier, TierTimes]) -> Iterator[Qos]:
    spare = names.qos_name(cluster, "", Tier.RECLAIMABLE)
    prey = {
        Tier.RECLAIMABLE: set(),
        Tier.FLEXIBLE: {spare},
        Tier.GUARANTEED: {spare} | {names.qos_name(cluster, t.tenant, Tier.FLEXIBLE) for t in tenants},
    }

    def qos(name: str, tier: Tier, priority: int, units: int | None, shared: bool, *flags: str) -> Qos:
        # A job that is over a share has to be let in and wait, so that the share can come to it.
        return Qos(
            name=name,
            priority=BASE_PRIORITY[tier] + priority,
            preempts=frozenset(prey[tier]),
            preempt_mode="requeue",
            grace_seconds=times[tier].grace_seconds,
            exempt_seconds=times[tier].min_run_seconds,
            max_minutes=times[tier].max_minutes,
            flags=frozenset(flags if shared else (*flags, "DenyOnLimit")),
            limits={} if units is None else {"GrpTRES": f"billing={units}"},
        )

    yield qos(spare, Tier.RECLAIMABLE, 0, None, any(t.gpu_limits for t in tenants))
    for t in tenants:
        name, shared = names.qos_name(cluster, t.tenant, Tier.FLEXIBLE), bool(t.gpu_limits)
        yield qos(name, Tier.FLEXIBLE, t.priority, t.burst_share, shared or t.burst_is_shared)
        for model, gpus in sorted(t.committed.items()):
            name = names.qos_name(cluster, t.tenant, Tier.GUARANTEED, model)
            yield qos(name, Tier.GUARANTEED, t.priority, gpus * UNITS_PER_GPU, shared)
        if t.booked:
            name, units = names.booked_qos(cluster, t.tenant), t.booked * UNITS_PER_GPU
            yield qos(name, Tier.GUARANTEED, t.priority, units, shared, "RequiresReservation")


def _associations(cluster: str, t: Entitlement, partitions: Sequence[Partition]) -> Iterator[Association]:
    flexible, spare = (names.qos_name(cluster, t.tenant, tier) for tier in (Tier.FLEXIBLE, Tier.RECLAIMABLE))
    guaranteed = (names.qos_name(cluster, t.tenant, Tier.GUARANTEED, model) for model in t.committed)
    allowed = frozenset(
        {flexible, spare, *guaranteed, *[names.booked_qos(cluster, t.tenant)] * bool(t.booked)}
    )

    def association(account: str, limits: Mapping[str, str], **place: str) -> Association:
        default = flexible if t.burst else spare
        gpus = t.gpu_limits.get((account, place.get("user", ""), place.get("partition", "")))
        limits = {**limits, "GrpTRES": f"gres/gpu={gpus}"} if gpus is not None else limits
        return Association(account=account, qos=allowed, default_qos=default, limits=dict(limits), **place)

    top = names.tenant_account(t.tenant)
    limits = {} if t.may_submit else NO_SUBMISSIONS
    yield association(top, limits if t.open else CLOSED_ACCOUNT, parent="root")
    for project in t.projects:
        account = names.project_account(t.tenant, project.slug)
        yield association(account, {} if project.open else CLOSED_ACCOUNT, parent=top)
        # One for each partition, so that nobody takes a QOS to a partition with other weights or GPUs.
        for user in sorted(project.users | project.leaving):
            for partition in partitions:
                limits = {} if user in project.users else CLOSED_USER
                yield association(account, limits, user=user, partition=partition.name)


def _partitions(
    cluster: str,
    machines: Sequence[Machine],
    tenants: Sequence[Entitlement],
    times: Mapping[Tier, TierTimes],
    site_has_default: bool,
) -> Iterator[Partition]:
    anywhere = {names.qos_name(cluster, t.tenant, Tier.FLEXIBLE) for t in tenants}
    anywhere.add(names.qos_name(cluster, "", Tier.RECLAIMABLE))

    def partition(name: str, nodes: Sequence[Machine], weights: Weights, qos: set[str]) -> Partition:
        return Partition(
            name=name,
            nodes=frozenset(node.name for node in nodes),
            default=name == names.ALL_PARTITION and not site_has_default,
            allowed_qos=frozenset(qos),
            default_minutes=min(tier.default_minutes for tier in times.values()),
            max_minutes=max(tier.max_minutes for tier in times.values()),
            default_memory_per_cpu_mb=memory_per_cpu(nodes),
            billing_weights={"cpu": weights.per_cpu, "mem": weights.per_gib, "gres/gpu": UNITS_PER_GPU},
        )

    if machines:
        yield partition(names.ALL_PARTITION, machines, weights_of(machines), anywhere)
    if without_gpus := [machine for machine in machines if not machine.gpus]:
        yield partition(names.CPU_PARTITION, without_gpus, weights_of(machines), anywhere)
    for model in sorted({machine.gpu_model for machine in machines} - {""}):
        nodes = [machine for machine in machines if machine.gpu_model == model]
        holders = (t.tenant for t in tenants if model in t.committed)
        guaranteed = {names.qos_name(cluster, tenant, Tier.GUARANTEED, model) for tenant in holders}
        guaranteed |= {names.booked_qos(cluster, t.tenant) for t in tenants if t.booked}
        yield partition(names.model_partition(model), nodes, weights_of(nodes), anywhere | guaranteed)


def wanted_policy(
    cluster: str,
    machines: Sequence[Machine],
    tenants: Sequence[Entitlement],
    times: Mapping[Tier, TierTimes],
    reservations: Sequence[Reservation] = (),
    *,
    site_has_default: bool,
) -> Policy:
    partitions = tuple(_partitions(cluster, machines, tenants, times, site_has_default))
    return Policy(
        qos=tuple(_all_qos(cluster, tenants, times)),
        associations=tuple(a for tenant in tenants for a in _associations(cluster, tenant, partitions)),
        partitions=partitions,
        reservations=tuple(reservations),
    )
