"""Where a replica could start now."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from inference.autoscaler.snapshot import Shortage
from inference.models import CachedWeights, Endpoint
from inference.reading.fitting import fit_of
from inference.reading.recipes import weights_name
from scheduling.models import Workload
from scheduling.placement.routes import Routes
from scheduling.placement.snapshot import LEVEL, Pool
from scheduling.placement.tally import Tally
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from tenants.models import User
from tenants.tiers import Tier


@dataclass(frozen=True, slots=True)
class Group:
    """A workload has one shape, so a replica is for one size of group, on any card that fits in that size."""

    gpus: int
    pools: tuple[Pool, ...]
    warm: frozenset[str]  # the clusters that have the weights
    has_room: bool


class Room:
    """Read it outside any scope."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._free: dict[Tier, dict[str, int]] = {}

    def free(self, tier: Tier) -> dict[str, int]:
        """The GPUs that are idle, or that the tier could take, by CLUSTER/NODE."""
        if tier not in self._free:
            held: Counter[str] = Counter()
            for cluster, holdings in self.fleet.holdings().items():
                for holding in holdings:
                    held[f"{cluster}/{holding.node}"] += holding.gpus * (holding.level >= LEVEL[tier])
            nodes = {
                f"{pool.place.cluster}/{node.name}": node.gpus
                for pool in self.fleet.pools
                if pool.online and not pool.closed
                for node in pool.nodes
                if node.on_call
            }
            self._free[tier] = {name: gpus - held[name] for name, gpus in nodes.items()}
        return self._free[tier]

    def _holds(self, pool: Pool, gpus: int, tier: Tier) -> bool:
        free = self.free(tier)
        return any(free.get(f"{pool.place.cluster}/{node.name}", 0) >= gpus for node in pool.nodes)

    def groups(self, endpoint: Endpoint, user: User | None, tier: Tier) -> list[Group]:
        """The best first: one with room, then one with room beside its weights, then the smallest."""
        found, pools = (
            fit_of(endpoint, self.fleet),
            {p.place[:2]: p for p in self.fleet.pools if not p.place[2]},
        )
        cached = CachedWeights.objects.filter(user=user, name=weights_name(endpoint))
        warm = frozenset(cached.values_list("cluster__name", flat=True))
        by_size: dict[int, list[Pool]] = {}
        for option in found.options if found else ():
            by_size.setdefault(option.gpus, []).append(pools[option.cluster, option.gpu_model])
        ranked = []
        for gpus, able in by_size.items():
            roomy = {pool.place.cluster for pool in able if self._holds(pool, gpus, tier)}
            ranked.append(((not roomy, not roomy & warm, gpus), Group(gpus, tuple(able), warm, bool(roomy))))
        return [group for _, group in sorted(ranked, key=lambda pair: pair[0])]

    @cached_property
    def _queue(self) -> Queue:
        return Queue(self.fleet)

    def shortage(self, workload: Workload) -> Shortage | None:
        """None if nothing that Moorage can see keeps it waiting."""
        if workload.pk not in self._queue.workloads or not workload.gpus:
            return None
        job, tier = self._queue.job_of(workload), workload.counted_tier
        tally, routes = (
            Tally(self._queue.snapshot().running),
            Routes(self.fleet.pools).of(job.need, job.owner),
        )
        limits = [tally.blocker(route.charges, LEVEL[tier]) for route in routes]
        allowed = [
            p for route, limit in zip(routes, limits, strict=True) if not limit for p, _ in route.options
        ]
        if any(self._holds(pool, workload.gpus, tier) for pool in allowed):
            return None
        if allowed:
            places = {pool.place.name for pool in allowed if pool.online and not pool.closed}
            return Shortage(gpus=workload.gpus, places=frozenset(places))
        # What can be swapped out is reclaimable, so it counts against quotas, and against no tier's limit.
        quotas = [limit for limit in limits if limit and limit.gpus and not limit.tier]
        places = {p.place.name for p in self.fleet.pools for quota in quotas if quota.covers(tier, p.place)}
        return Shortage(gpus=workload.gpus, places=frozenset(places), of_quota=True)
