"""The accounts, QOS and partitions that a cluster should have."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from federation.slurm.records import Association, Partition, Policy, Qos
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Entitlement:
    tenant: str
    open: bool
    may_submit: bool = True  # if not, what is already queued still runs
    burst: int
    priority: int
    committed: Mapping[str, int]  # by model; 0 keeps the QOS of a commitment that has ended or not begun
    projects: tuple[ProjectAccess, ...]


def _qos(name: str, tier: Tier, times: TierTimes, priority: int, cap: int | None, prey: set[str]) -> Qos:
    return Qos(
        name=name,
        priority=BASE_PRIORITY[tier] + priority,
        preempts=frozenset(prey),
        preempt_mode="requeue",
        grace_seconds=times.grace_seconds,
        exempt_seconds=times.min_run_seconds,
        max_minutes=times.max_minutes,
        flags=frozenset({"DenyOnLimit"}),
        limits={} if cap is None else {"GrpTRES": f"billing={cap * UNITS_PER_GPU}"},
    )


def _all_qos(cluster: str, tenants: Sequence[Entitlement], times: Mapping[Tier, TierTimes]) -> Iterator[Qos]:
    spare = names.qos_name(cluster, "", Tier.RECLAIMABLE)
    preemptible = {spare} | {names.qos_name(cluster, t.tenant, Tier.FLEXIBLE) for t in tenants}
    yield _qos(spare, Tier.RECLAIMABLE, times[Tier.RECLAIMABLE], 0, None, set())
    for t in tenants:
        name = names.qos_name(cluster, t.tenant, Tier.FLEXIBLE)
        yield _qos(name, Tier.FLEXIBLE, times[Tier.FLEXIBLE], t.priority, t.burst, {spare})
        for model, gpus in sorted(t.committed.items()):
            name = names.qos_name(cluster, t.tenant, Tier.GUARANTEED, model)
            yield _qos(name, Tier.GUARANTEED, times[Tier.GUARANTEED], t.priority, gpus, preemptible)


def _associations(cluster: str, t: Entitlement, partitions: Sequence[Partition]) -> Iterator[Association]:
    flexible, spare = (names.qos_name(cluster, t.tenant, tier) for tier in (Tier.FLEXIBLE, Tier.RECLAIMABLE))
    guaranteed = (names.qos_name(cluster, t.tenant, Tier.GUARANTEED, model) for model in t.committed)
    allowed = frozenset({flexible, spare, *guaranteed})

    def association(account: str, limits: Mapping[str, str], **place: str) -> Association:
        default = flexible if t.burst else spare
        return Association(account=account, qos=allowed, default_qos=default, limits=dict(limits), **place)

    top = names.tenant_account(t.tenant)
    limits = {} if t.may_submit else NO_SUBMISSIONS
    yield association(top, limits if t.open else CLOSED_ACCOUNT, parent="root")
    for project in t.projects:
        account = names.project_account(t.tenant, project.slug)
        yield association(account, {}, parent=top)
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
        yield partition(names.model_partition(model), nodes, weights_of(nodes), anywhere | guaranteed)


def wanted_policy(
    cluster: str,
    machines: Sequence[Machine],
    tenants: Sequence[Entitlement],
    times: Mapping[Tier, TierTimes],
    *,
    site_has_default: bool,
) -> Policy:
    partitions = tuple(_partitions(cluster, machines, tenants, times, site_has_default))
    return Policy(
        qos=tuple(_all_qos(cluster, tenants, times)),
        associations=tuple(a for tenant in tenants for a in _associations(cluster, tenant, partitions)),
        partitions=partitions,
    )
