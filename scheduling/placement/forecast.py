"""When waiting jobs will start if every job runs to its time limit. It counts GPUs, and not their shape."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from scheduling.placement.fit import Fit
from scheduling.placement.routes import Option, Route, charges_of
from scheduling.placement.snapshot import LEVEL, Holding, Limit, Pool, Snapshot, Waiting
from scheduling.policy.weights import UNITS_PER_GPU, WITHOUT_GPUS, whole_gpus

CPUS_A_SLOT = round(UNITS_PER_GPU / WITHOUT_GPUS.per_cpu)
Timeline = list[float]  # when each GPU comes free, the earliest first


class Lanes(NamedTuple):
    """The timelines on which a route's jobs queue."""

    slots: int
    plain: list[Timeline]  # of the pools that are large enough, and have no windows
    windowed: list[Option]
    limits: list[tuple[Timeline, int]]
    floor: float  # a limit allows nothing before this


def _occupy(timeline: Timeline, slots: int, until: float) -> None:
    if slots > len(timeline):
        slots = len(timeline)
    if slots:
        if until < timeline[slots - 1]:
            until = timeline[slots - 1]
        place = bisect_right(timeline, until)
        timeline[place:place] = [until] * slots
        del timeline[:slots]


class Forecast:
    """Give it jobs in their order. Weaker tiers' running work enters only when a weaker job's turn comes."""

    def __init__(self, snapshot: Snapshot, holdings: Mapping[Pool, Sequence[Holding]], now: float) -> None:
        self._now, self._level = now, len(LEVEL)
        self._pools = {pool: self._empty(pool) for pool in snapshot.pools}
        self._fleet = sum(map(len, self._pools.values()))
        self._limits: dict[Limit, Timeline] = {}
        self._routes: dict[Route, Lanes] = {}
        self._able: dict[int, tuple[list[Timeline], list[Option]]] = {}  # by the id of a route's options
        self._later: dict[int, list[tuple[Timeline, int, float]]] = defaultdict(list)
        for pool, held in holdings.items():
            for holding in held:
                slots = holding.gpus if pool.place.gpu_model else holding.cpus // CPUS_A_SLOT
                self._later[holding.level].append((self._pools[pool], slots, holding.ends))
        for job in snapshot.running:
            for limit, cost in charges_of(job.owner, job.tier, job.place, job.gpus, job.units):
                self._later[LEVEL[job.tier]].append((self._of(limit), whole_gpus(cost), job.ends))

    def _empty(self, pool: Pool) -> Timeline:
        timeline: Timeline = []
        for node in pool.nodes if pool.online and not pool.closed else ():
            closed = (w.ends for w in pool.windows if w.starts <= self._now and node.name in w.nodes)
            slots = node.gpus or max(1, node.cpus // CPUS_A_SLOT)
            timeline += [max(self._now, pool.opens, *closed)] * (slots if node.on_call else 0)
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

    def _lanes(self, route: Route) -> Lanes:
        first = route.options[0][1]
        slots = first.gpus or whole_gpus(first.units) or 1
        if (pools := self._able.get(id(route.options))) is None:
            able = [option for option in route.options if slots <= len(self._pools[option[0]])]
            plain = [self._pools[pool] for pool, _ in able if not pool.windows]
            pools = self._able[id(route.options)] = plain, [option for option in able if option[0].windows]
        limits, floor = [], self._now
        for limit, cost in route.charges:
            if (taken := whole_gpus(cost)) <= len(timeline := self._of(limit)):
                limits.append((timeline, taken))
            else:
                floor = max(floor, limit.spent_until or math.inf)
        lanes = self._routes[route] = Lanes(slots, *pools, limits, floor)
        return lanes

    def starts(self, job: Waiting, routes: Sequence[Route], *, now: bool = False) -> float | None:
        """Books the job's place behind those before it. None when nothing in sight would let it start."""
        if (level := LEVEL[job.need.tier]) < self._level:
            self._descend(level)
        best, chosen = math.inf, None
        for route in routes:
            slots, plain, windowed, limits, allowed = self._routes.get(route) or self._lanes(route)
            for timeline, taken in limits:
                if timeline[taken - 1] > allowed:
                    allowed = timeline[taken - 1]
            if plain and allowed < best:
                timeline = min(plain, key=itemgetter(slots - 1))
                if (at := timeline[slots - 1]) < best:
                    best, chosen = at if at > allowed else allowed, (timeline, slots, limits)
            for pool, found in windowed:
                timeline = self._pools[pool]
                at = self._past_windows(pool, found, max(timeline[slots - 1], allowed), job.seconds)
                if at < best:
                    best, chosen = at, (timeline, slots, limits)
        if chosen is None:
            return None
        timeline, slots, limits = chosen
        best = self._now if now else best
        side_by_side = 1 if job.tasks == 1 else min(job.tasks, len(timeline) // slots)
        ends = best + job.seconds * -(-job.tasks // side_by_side)
        _occupy(timeline, slots * side_by_side, ends)
        for timeline, taken in limits:
            _occupy(timeline, taken * side_by_side, ends)
        return best
