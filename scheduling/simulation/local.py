"""One cluster's own scheduler, the same under every policy.

It goes by tier, priority and arrival, packs the fullest nodes, and preempts weaker tiers. The first job that
finds no room in a partition has nodes saved up for it, and later ones start only if they don't delay it
(EASY backfill).
"""

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import NamedTuple

from scheduling.placement.snapshot import LEVEL
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.simulation.site import Partition, Run, Site, Way
from tenants.tiers import Tier


class Entry(NamedTuple):
    turn: tuple[int, int, int]
    limit: float
    kind: int  # the same for jobs that have the same ways
    run: Run
    ways: Sequence[Way]


class Saving(NamedTuple):
    at: float
    spare: list[int]  # what each node will have left then


def _pack(pieces: Sequence[int], free: Sequence[int]) -> list[int]:
    chosen: list[int] = []
    for gpus in pieces:
        able = [(left, node) for node, left in enumerate(free) if left >= gpus and node not in chosen]
        if not able:
            return []
        chosen.append(min(able)[1])
    return chosen


def _give_back(free: list[int], run: Run) -> None:
    for node, held in zip(run.nodes, run.holdings, strict=True):
        free[node] += held.gpus


def _free_below(partition: Partition, level: int) -> list[int]:
    """With the GPUs of weaker tiers counted as free."""
    free = partition.free.copy()
    for run in partition.runs if level else ():
        if run.level < level:
            _give_back(free, run)
    return free


def _save_up(way: Way, level: int) -> Saving:
    free, largest = _free_below(way.partition, level), way.pieces[0]
    for run in sorted(way.partition.runs, key=lambda run: run.holdings[0].ends):
        if run.level >= level:
            _give_back(free, run)
            if max(free) >= largest and (nodes := _pack(way.pieces, free)):
                for node, gpus in zip(nodes, way.pieces, strict=True):
                    free[node] -= gpus
                return Saving(run.holdings[0].ends, free)
    return Saving(math.inf, free)


def _weakest_first(runs: Sequence[Run]) -> list[Run]:
    """Then the youngest, which loses least."""
    return sorted(runs, key=lambda run: (run.level, -run.started, -run.number))


class Cluster:
    def __init__(self, site: Site, partitions: Sequence[Partition]) -> None:
        self.site, self.partitions = site, partitions
        self.size = sum(partition.size for partition in partitions)
        self.queue: list[Entry] = []
        self.asked = 0  # GPUs that the queue waits for
        self.changed = False

    def submit(self, run: Run, ways: Sequence[Way]) -> None:
        insort(self.queue, Entry(run.turn, run.job.limit, id(ways), run, ways))
        self.asked += run.job.gpus
        self.changed = True

    def withdraw(self, run: Run) -> None:
        del self.queue[bisect_left(self.queue, run.turn, key=lambda entry: entry.turn)]
        self.asked -= run.job.gpus
        self.changed = True

    def schedule(self) -> list[Run]:
        """Start what can start."""
        savings: dict[Partition, Saving] = {}
        failed: dict[int, float] = {}  # room only shrinks, so a like job has a chance only if it is shorter
        started, preemptions = [], self.site.preemptions
        for _, limit, kind, run, ways in self.queue:
            if kind in failed and limit >= failed[kind]:
                continue
            weaker = sum(self.site.at_level[: run.level])
            if not weaker and not any(partition.idle for partition in self.partitions):
                break
            if self._start(run, ways, savings, run.level if weaker else 0):
                started.append(run)
                if self.site.preemptions > preemptions:
                    break
                continue
            allowed = [way for way in ways if not self.site.over(way)]
            if open_ways := [way for way in allowed if way.partition not in savings]:
                saving, way = min(
                    ((_save_up(way, run.level), way) for way in open_ways), key=lambda p: p[0].at
                )
                savings[way.partition] = saving
            if len(open_ways) < 2:
                # Jobs are told apart only by whether they end before each saving is due.
                due = [savings[way.partition].at - self.site.now for way in allowed]
                failed[kind] = max((math.nextafter(gap, math.inf) for gap in due if gap < limit), default=0)
        for run in started:
            self.withdraw(run)
        self.changed = self.site.preemptions > preemptions
        return started

    def _start(self, run: Run, ways: Sequence[Way], savings: dict[Partition, Saving], strongest: int) -> bool:
        for level in range(strongest + 1):
            for way in ways:
                if (not level and way.partition.idle < run.job.gpus) or not self._may(run, way):
                    continue
                free, saving = _free_below(way.partition, level), savings.get(way.partition)
                spare = saving.spare if saving and run.job.limit > saving.at - self.site.now else None
                if nodes := _pack(way.pieces, list(map(min, free, spare)) if spare else free):
                    self._evict(run, way, nodes)
                    self.site.start(run, way, nodes)
                    for node, gpus in zip(nodes, way.pieces, strict=True):
                        if spare:
                            spare[node] -= gpus
                    return True
        return False

    def _own(self, run: Run) -> list[Run]:
        running = (other for partition in self.site.partitions.values() for other in partition.runs)
        return [other for other in running if other.owner is run.owner]

    def _may(self, run: Run, way: Way) -> bool:
        """Guaranteed work isn't held back by its owner's weaker work."""
        if not self.site.over(way):
            return True
        if run.level < LEVEL[Tier.GUARANTEED]:
            return False
        peers = [
            dict(other.way.charges) for other in self._own(run) if other.way and other.level == run.level
        ]
        return all(
            cost + sum(charges.get(limit, 0) for charges in peers) <= limit.gpus * UNITS_PER_GPU
            for limit, cost in way.charges
        )

    def _evict(self, run: Run, way: Way, nodes: Sequence[int]) -> None:
        partition = way.partition
        while self.site.over(way):
            self.site.preempt(_weakest_first(self._own(run))[0])
        for node, gpus in zip(nodes, way.pieces, strict=True):
            while partition.free[node] < gpus:
                self.site.preempt(
                    _weakest_first([other for other in partition.runs if node in other.nodes])[0]
                )
