"""When waiting jobs will start if every job runs to its time limit. It counts GPUs, and not their shape."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

from scheduling.placement.fit import Fit
from scheduling.placement.routes import Route, charges_of
from scheduling.placement.snapshot import LEVEL, Holding, Limit, Pool, Snapshot, Waiting
from scheduling.policy.weights import UNITS_PER_GPU, WITHOUT_GPUS

CPUS_A_SLOT = round(UNITS_PER_GPU / WITHOUT_GPUS.per_cpu)
Timeline = list[float]  # when each GPU comes free, the earliest first


def _occupy(timeline: Timeline, slots: int, until: float) -> None:
    slots = min(slots, len(timeline))
    if slots:
        until = max(until, timeline[slots - 1])
        del timeline[:slots]
        place = bisect_right(timeline, until)
        timeline[place:place] = [until] * slots


def _slots(units: int) -> int:
    return -(-units // UNITS_PER_GPU)


class Forecast:
    """Give it jobs in their order. Weaker tiers' running work enters only when a weaker job's turn comes."""

    def __init__(self, snapshot: Snapshot, holdings: Mapping[Pool, Sequence[Holding]], now: float) -> None:
        self._now, self._level = now, len(LEVEL)
        self._pools = {pool: self._empty(pool) for pool in snapshot.pools}
        self._fleet = sum(map(len, self._pools.values()))
        self._limits: dict[Limit, Timeline] = {}
        self._later: dict[int, list[tuple[Timeline, int, float]]] = defaultdict(list)
        for pool, held in holdings.items():
            for holding in held:
                slots = holding.gpus if pool.place.gpu_model else holding.cpus // CPUS_A_SLOT
                self._later[holding.level].append((self._pools[pool], slots, holding.ends))
        for job in snapshot.running:
            for limit, cost in charges_of(job.owner, job.tier, job.place, job.gpus, job.units):
                self._later[LEVEL[job.tier]].append((self._of(limit), _slots(cost), job.ends))

    def _empty(self, pool: Pool) -> Timeline:
        timeline: Timeline = []
        for node in pool.nodes if pool.online and not pool.closed else ():
            closed = (w.ends for w in pool.windows if w.starts <= self._now and node.name in w.nodes)
            slots = node.gpus or max(1, node.cpus // CPUS_A_SLOT)
            timeline += [max(self._now, pool.opens, *closed)] * (slots if node.up else 0)
        return sorted(timeline)

    def _of(self, limit: Limit) -> Timeline:
        if (timeline := self._limits.get(limit)) is None:
            timeline = self._limits[limit] = [self._now] * min(limit.gpus, self._fleet)
        return timeline

    def _descend(self, level: int) -> None:
        while self._level > level:
            self._level -= 1
            for timeline, slots, ends in self._later[self._level]:
                _occupy(timeline, slots, ends)

    def _past_windows(self, pool: Pool, found: Fit, starts: float, seconds: float) -> float:
        for window in pool.windows:
            if window.starts < starts + seconds and starts < window.ends:
                left = sum(pool.nodes[node].name not in window.nodes for node in found.nodes)
                starts = window.ends if left < len(found.pieces) else starts
        return starts

    def _allowed(self, route: Route) -> float:
        allowed = self._now
        for limit, cost in route.charges:
            timeline, slots = self._of(limit), _slots(cost)
            frees = timeline[slots - 1] if slots <= len(timeline) else limit.spent_until or math.inf
            allowed = max(allowed, frees)
        return allowed

    def starts(self, job: Waiting, routes: Sequence[Route], *, now: bool = False) -> float | None:
        """Books the job's place behind those before it. None when nothing in sight would let it start."""
        self._descend(LEVEL[job.need.tier])
        best, chosen = math.inf, None
        for route in routes:
            allowed, first = self._allowed(route), route.options[0][1]
            slots = first.gpus or _slots(first.units) or 1
            for pool, found in route.options if allowed < best else ():
                timeline = self._pools[pool]
                if slots <= len(timeline) and (at := timeline[slots - 1]) < best:
                    at = max(at, allowed)
                    if pool.windows:
                        at = self._past_windows(pool, found, at, job.seconds)
                    if at < best:
                        best, chosen = at, (route, timeline, slots)
        if chosen is None:
            return None
        route, timeline, slots = chosen
        best = self._now if now else best
        side_by_side = min(job.tasks, len(timeline) // slots)
        ends = best + job.seconds * math.ceil(job.tasks / side_by_side)
        _occupy(timeline, slots * side_by_side, ends)
        for limit, cost in route.charges:
            _occupy(self._of(limit), _slots(cost) * side_by_side, ends)
        return best
