"""As a member: what one project's contract can offer, and how the work that came with it stands."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from django.db.models import OuterRef, Q, Subquery, Sum
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.members import own_identity, reached_from_here
from scheduling.members.crossing import shut_to
from scheduling.models import Attempt, Run, Workload
from scheduling.placement.snapshot import LEVEL, Holding, Limit, Owner, Pool, Snapshot
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from tenants.access import Actor
from tenants.errors import Refused
from tenants.models import Meter, Project, UsageRow
from tenants.tiers import Tier

Json = dict[str, Any]
Allowance = Callable[[Limit], int]


def project_on_offer(actor: Actor, name: str) -> Project:
    _ = actor.member_of
    if name:
        actor.require("submit_work", project := actor.project(name))
        return project
    projects = list(actor.projects("submit_work")[:2])
    if len(projects) != 1:
        many = "several projects. Name one" if projects else "no project"
        raise Refused(f"This token may submit to {many}.", "project")
    return projects[0]


def _size(pool: Pool) -> int:
    return sum(node.gpus for node in pool.nodes)


class _Contract:
    """An owner's limits, laid over the fleet."""

    def __init__(self, owner: Owner, snapshot: Snapshot) -> None:
        self.owner = owner
        self._used: Counter[Limit] = Counter()
        self.borrowed: Counter[str] = Counter()  # by model, what the tenant's reclaimable work holds
        for job in (job for job in snapshot.running if job.owner.tenant == owner.tenant):
            self.borrowed[job.place.gpu_model] += job.gpus * (job.tier == Tier.RECLAIMABLE)
            for limit in job.owner.limits:
                self._used[limit] += limit.cost(job.gpus, job.units) * limit.covers(job.tier, job.place)
        self._coming: Counter[tuple[str, str]] = Counter()  # guaranteed work that is on its way
        for late in snapshot.waiting:
            if late.queued and late.owner.tenant == owner.tenant and late.need.tier == Tier.GUARANTEED:
                self._coming[late.queued.place[:2]] += late.need.shape.gpus * late.tasks
        self._held: dict[tuple[str, str], list[Holding]] = defaultdict(list)
        for cluster, holdings in snapshot.holdings.items():
            for holding in holdings:
                self._held[cluster, holding.node].append(holding)

    @staticmethod
    def whole(limit: Limit) -> int:
        """GPU-hours that are used up come back with the next period."""
        return limit.gpus if limit.spent_until is None else 2**31

    def left(self, limit: Limit) -> int:
        return max(0, limit.gpus * UNITS_PER_GPU - self._used[limit]) // UNITS_PER_GPU

    def open(self, pool: Pool, tier: Tier) -> int:
        """The GPUs that work of the tier could start on, by preempting if need be."""
        if pool.closed or not pool.online:
            return 0
        cluster, level = pool.place.cluster, LEVEL[tier]
        return sum(
            max(0, node.gpus - sum(h.gpus for h in self._held[cluster, node.name] if h.level >= level))
            for node in pool.nodes
            if node.on_call
        )

    def _within(self, pool: Pool, tier: Tier, gpus: int, allows: Allowance) -> int:
        limits = [limit for limit in self.owner.limits if limit.covers(tier, pool.place)]
        if tier == Tier.GUARANTEED and not any(limit.tier for limit in limits):
            return 0
        return min([gpus, *map(allows, limits)])

    def most(self, pool: Pool, tier: Tier) -> int:
        return self._within(pool, tier, _size(pool), self.whole)

    def now(self, pool: Pool, tier: Tier) -> int:
        coming = self._coming[pool.place[:2]] * (tier == Tier.GUARANTEED)
        return max(0, self._within(pool, tier, self.open(pool, tier), self.left) - coming)

    def _together(self, pools: Sequence[Pool], each: Callable[[Pool, Tier], int], allows: Allowance) -> int:
        """A limit that spans the pools counts once."""

        def spanning(tier: Tier | None) -> list[int]:
            limits = (limit for limit in self.owner.limits if limit.tier == tier)
            return [allows(one) for one in limits if all(one.covers(Tier.FLEXIBLE, p.place) for p in pools)]

        burst = min([sum(each(pool, Tier.FLEXIBLE) for pool in pools), *spanning(Tier.FLEXIBLE)])
        return min([burst + sum(each(pool, Tier.GUARANTEED) for pool in pools), *spanning(None)])

    def gpus(self, pools: Sequence[Pool]) -> int:
        return min(self._together(pools, self.most, self.whole), sum(map(_size, pools)))

    def free(self, pools: Sequence[Pool]) -> int:
        there = sum(
            self.open(p, Tier.GUARANTEED if self.most(p, Tier.GUARANTEED) else Tier.FLEXIBLE) for p in pools
        )
        return min(self._together(pools, self.now, self.left), there, self.gpus(pools))


def _offered(contract: _Contract, model: str, pools: Sequence[Pool]) -> Json:
    card = min((pool.card for pool in pools), key=lambda card: card.memory_gb)
    node = max((node for pool in pools for node in pool.nodes), key=lambda node: node.gpus)
    free, idle = contract.free(pools), sum(contract.open(pool, Tier.RECLAIMABLE) for pool in pools)
    described = ("name", "vendor", "memory_gb", "compute_capability", "island")
    return {
        "gpu_model": model,
        "card": {name: getattr(card, name) for name in described} | {"precisions": sorted(card.precisions)},
        "gpus": contract.gpus(pools),
        "free": free,
        "idle": max(0, min(idle, free - contract.borrowed[model])),
        "reserved": max(contract.most(pool, Tier.GUARANTEED) for pool in pools),
        "reserved_free": max(contract.now(pool, Tier.GUARANTEED) for pool in pools),
        "burst": max(min(contract.most(p, Tier.FLEXIBLE), p.largest or _size(p)) for p in pools),
        "node_gpus": node.gpus,
        "node_cpus": node.cpus,
        "node_memory_mb": node.memory_mb,
        "pyxis": any(pool.pyxis for pool in pools),
    }


def offer_of(actor: Actor, project: Project, region: str = "") -> Json:
    """Its reserved GPUs and its burst ceiling, within its quotas and regions."""
    assert actor.user is not None
    with scopes_disabled():
        queue = Queue(fleet := Fleet(timezone.now()), [project], global_queue=False, one_cycle=True)
        contract = _Contract(queue.owners.of(project.pk, actor.user.pk), queue.snapshot())
    regions, by_model = project.allowed_regions, defaultdict(list)
    for pool in fleet.pools:
        name, model, reservation = pool.place
        there = region in ("", pool.region) and (regions is None or pool.region in regions)
        usable = model and not (reservation or pool.leaving or shut_to(project, fleet.clusters[name]))
        if there and usable and contract.gpus([pool]):
            by_model[model].append(pool)
    every = [pool for pools in by_model.values() for pool in pools]
    return {
        "identity": own_identity(),
        "reaches": reached_from_here(),
        "tenant": project.tenant.slug,
        "project": project.slug,
        "closed": queue.owners.standing(project.pk).closed_because[:1000],
        "gpus": contract.gpus(every),
        "free": contract.free(every),
        "minutes": {tier.value: fleet.times[tier].max_minutes for tier in Tier},
        "pools": [_offered(contract, model, by_model[model]) for model in sorted(by_model)],
    }


def _runs(ids: Sequence[str]) -> dict[str, list[Json]]:
    """A run doesn't keep its CPUs, but the ledger has what they came to."""
    rows = UsageRow.objects.filter(workload__in=ids, meter=Meter.CPU_SECONDS).order_by()
    fields = ("id", "slurm_job_id", "state", "gpus", "gpu_model", "started_at", "ended_at")
    spent = rows.filter(workload=OuterRef("attempt__workload"), source=OuterRef("source")).values("source")
    runs = Run.objects.filter(attempt__workload__in=ids).annotate(
        cpu_seconds=Subquery(spent.annotate(total=Sum("quantity")).values("total"))
    )
    found = defaultdict(list)
    for run in runs.values(*fields, "attempt__workload", "metered_seconds", "cpu_seconds"):
        seconds = run["metered_seconds"]
        cpus = round((run["cpu_seconds"] or 0) / seconds) if seconds else 0
        found[run["attempt__workload"]].append(run | {"seconds": seconds, "cpus": cpus})
    return found


def work_taken(
    actor: Actor, project: Project, prefix: str = "", keys: Sequence[str] = (), since: datetime | None = None
) -> Json:
    """Of the actor's own: those with these keys, and those with the prefix that go on or ended `since`."""
    own = Workload.objects.filter(project=project, user=actor.user).exclude(idempotency_key="").order_by()
    plain = ("id", "state", "cause", "exit_code", "started_at", "ended_at")
    own = own.only(*plain, "idempotency_key", "reason", "cancelled_by")
    wanted = [Q(idempotency_key__in=keys)]
    if prefix:
        recent = Q(ended_at=None) | Q(ended_at__gte=since) if since else Q(ended_at=None)
        wanted.append(Q(recent, idempotency_key__startswith=prefix))
    # Runs are read last, so that a workload that is shown as ended comes with all of its usage.
    workloads = {workload.pk: workload for which in wanted for workload in own.filter(which)}
    attempts = Attempt.objects.filter(workload__in=workloads, ended_at=None, aside="")
    held, runs = dict(attempts.values_list("workload", "gpus_held")), _runs(list(workloads))
    return {
        "identity": own_identity(),
        "workloads": [
            {name: getattr(workload, name) for name in plain}
            | {"key": workload.idempotency_key, "reason": workload.reason[:1000]}
            | {"cancelled": bool(workload.cancelled_by), "gpus_held": held.get(pk, 0), "runs": runs[pk]}
            for pk, workload in workloads.items()
        ],
    }
