"""What runs where, as a replay goes on."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduling.placement.snapshot import Holding, Limit, Need, Owner, Pool, Running
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.simulation.trace import Job


@dataclass(slots=True, eq=False)
class Partition:
    """A pool's nodes."""

    pool: Pool
    free: list[int]
    runs: dict["Run", None] = field(default_factory=dict)  # in the order of their starts
    size: int = 0
    idle: int = 0


class Way(NamedTuple):
    """One place where a job could run."""

    partition: Partition
    pieces: tuple[int, ...]  # the GPUs that it takes of each node, the most first
    charges: tuple[tuple[Limit, int], ...]


@dataclass(slots=True, eq=False, kw_only=True)
class Run:
    """A job's progress."""

    job: Job
    number: int
    home: str
    owner: Owner
    need: Need
    level: int
    ways: Sequence[Way]
    since: float  # when its present wait began
    waited: float = 0
    started: float = 0
    way: Way | None = None  # while it runs
    nodes: Sequence[int] = ()
    holdings: Sequence[Holding] = ()
    running: Running | None = None

    @property
    def turn(self) -> tuple[int, int, int]:
        return -self.level, -self.owner.priority, self.number


class Site:
    def __init__(self, pools: Sequence[Pool]) -> None:
        self.now = 0.0
        self.partitions = {pool: Partition(pool, [node.gpus for node in pool.nodes]) for pool in pools}
        for partition in self.partitions.values():
            partition.size = partition.idle = sum(partition.free)
        self.size = self.idle = sum(partition.size for partition in self.partitions.values())
        self.waiting = 0  # jobs
        self.at_level = [0, 0, 0]  # running jobs
        self.preempted: list[Run] = []  # until the policy queues them again
        self.preemptions = 0
        self._used: dict[Limit, int] = defaultdict(int)
        self._ends: list[tuple[float, int, Run]] = []

    def over(self, way: Way) -> Limit | None:
        """The limit that has no room for the job."""
        for limit, cost in way.charges:
            if self._used[limit] + cost > limit.gpus * UNITS_PER_GPU:
                return limit
        return None

    def _count(self, run: Run, way: Way, sign: int) -> None:
        for node, gpus in zip(run.nodes, way.pieces, strict=True):
            way.partition.free[node] -= sign * gpus
        way.partition.idle -= sign * run.job.gpus
        self.idle -= sign * run.job.gpus
        self.at_level[run.level] += sign
        for limit, cost in way.charges:
            self._used[limit] += sign * cost

    def start(self, run: Run, way: Way, nodes: Sequence[int]) -> None:
        job, pool, ends = run.job, way.partition.pool, self.now + run.job.limit
        run.way, run.nodes, run.started = way, nodes, self.now
        run.waited += self.now - run.since
        run.holdings = [
            Holding(pool.nodes[node].name, gpus, gpus, 1024 * gpus, run.level, ends)
            for node, gpus in zip(nodes, way.pieces, strict=True)
        ]
        units = job.gpus * UNITS_PER_GPU
        run.running = Running(
            owner=run.owner, tier=run.need.tier, place=pool.place, gpus=job.gpus, units=units, ends=ends
        )
        way.partition.runs[run] = None
        self.waiting -= 1
        self._count(run, way, 1)
        heapq.heappush(self._ends, (self.now + job.seconds, run.number, run))

    def _release(self, run: Run) -> Partition:
        way, run.way = run.way, None
        assert way is not None
        del way.partition.runs[run]
        self._count(run, way, -1)
        return way.partition

    def preempt(self, run: Run) -> None:
        self._release(run)
        self._ends = [end for end in self._ends if end[-1] is not run]
        heapq.heapify(self._ends)
        run.since = self.now
        self.waiting += 1
        self.preemptions += 1
        self.preempted.append(run)

    @property
    def next_end(self) -> float:
        return self._ends[0][0] if self._ends else float("inf")

    def finish(self) -> tuple[Run, Partition]:
        run = heapq.heappop(self._ends)[-1]
        return run, self._release(run)
