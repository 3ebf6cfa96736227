"""The ways of getting a job to a cluster."""

import math
from collections.abc import Sequence
from dataclasses import replace

from scheduling.placement.cycle import decide
from scheduling.placement.decision import Step
from scheduling.placement.routes import Routes
from scheduling.placement.snapshot import LEVEL, Holding, Queued, Snapshot, Tuning, Waiting
from scheduling.simulation.local import Cluster
from scheduling.simulation.site import Run, Site, Way
from tenants.tiers import Tier

FLEXIBLE = LEVEL[Tier.FLEXIBLE]


class Separate:
    """Every job queues at home."""

    def __init__(self, site: Site) -> None:
        self.site = site
        names = dict.fromkeys(pool.place.cluster for pool in site.partitions)
        self.clusters = {
            name: Cluster(
                site, [part for pool, part in site.partitions.items() if pool.place.cluster == name]
            )
            for name in names
        }
        self.due = math.inf  # when it next acts of its own accord
        self.commits = self.recalls = 0
        self._sent: dict[Run, str] = {}
        self._ways: dict[int, dict[str, list[Way]]] = {}

    def _by_cluster(self, run: Run) -> dict[str, list[Way]]:
        if (ways := self._ways.get(id(run.ways))) is None:
            ways = self._ways[id(run.ways)] = {}
            for way in run.ways:
                ways.setdefault(way.partition.pool.place.cluster, []).append(way)
        return ways

    def _choose(self, run: Run, able: Sequence[str]) -> str:
        """A job that its home can't hold goes to the first cluster that can."""
        return run.home if run.home in able else able[0]

    def submit(self, run: Run) -> None:
        ways = self._by_cluster(run)
        # Slurm requeues a preempted job where it was.
        name = self._sent[run] = self._sent.get(run) or self._choose(run, list(ways))
        self.clusters[name].submit(run, ways[name])

    def settle(self) -> None:
        """Let the clusters start what they can."""
        while changed := [cluster for cluster in self.clusters.values() if cluster.changed]:
            for cluster in changed:
                for run in cluster.schedule():
                    self._started(run)
            if self.site.preempted:
                for cluster in self.clusters.values():
                    cluster.changed = True
                while self.site.preempted:
                    self.submit(self.site.preempted.pop())

    def _started(self, run: Run) -> None:
        pass


class LeastLoaded(Separate):
    """A job goes, once and for all, to the cluster with the least running and queued GPUs for its size."""

    def _choose(self, run: Run, able: Sequence[str]) -> str:
        def load(name: str) -> float:
            cluster = self.clusters[name]
            idle = sum(partition.idle for partition in cluster.partitions)
            return (cluster.asked + run.job.gpus - idle) / cluster.size

        return min(able, key=load)


class Moorage(Separate):
    """The global scheduler decides at once if a job finds no queue, and otherwise on its next tick."""

    def __init__(self, site: Site, tuning: Tuning, tick: float) -> None:
        super().__init__(site)
        self._tuning, self._tick, self._routes = tuning, tick, Routes(tuple(site.partitions))
        self._waiting: dict[str, Waiting] = {}
        self._runs: dict[str, Run] = {}
        self._ways_in: dict[tuple[int, int], list[Way]] = {}

    def submit(self, run: Run) -> None:
        job, name = run.job, str(run.number)
        self._runs[name] = run
        self._waiting[name] = Waiting(
            id=name, owner=run.owner, need=run.need, seconds=job.limit, submitted=job.submitted
        )
        now = self.site.now
        self.due = now if len(self._waiting) == 1 else min(self.due, self._next_tick(now))

    def _started(self, run: Run) -> None:
        del self._waiting[str(run.number)], self._runs[str(run.number)]

    def _next_tick(self, after: float) -> float:
        return math.ceil(after / self._tick) * self._tick if self._tick else after

    def settle(self) -> None:
        now = self.site.now
        if any(cluster.changed for cluster in self.clusters.values()):
            self.due = min(self.due, self._next_tick(now))
        super().settle()
        while self.due <= now:
            self.due = math.inf
            acted = self._waiting and not self._jammed() and self._cycle()
            super().settle()
            if acted and self._waiting:
                self.due = min(self.due, self._next_tick(now + (self._tick / 2 or 1)))

    def _jammed(self) -> bool:
        """No GPU is idle or can be preempted, and every partition has a queue: a cycle could do nothing."""
        if self.site.idle or any(run.level != FLEXIBLE or run.owner.limits for run in self._runs.values()):
            return False
        queued = {entry.ways[0].partition for cluster in self.clusters.values() for entry in cluster.queue}
        return len(queued) == len(self.site.partitions) and not self.site.at_level[0]

    def _snapshot(self) -> Snapshot:
        holdings: dict[str, tuple[Holding, ...]] = {}
        for name, cluster in self.clusters.items():
            runs = [run for partition in cluster.partitions for run in partition.runs]
            holdings[name] = tuple([held for run in runs for held in run.holdings])
        return Snapshot(
            pools=tuple(self.site.partitions),
            waiting=tuple(self._waiting.values()),
            holdings=holdings,
            running=tuple([r.running for p in self.site.partitions.values() for r in p.runs if r.running]),
            tuning=self._tuning,
        )

    def _cycle(self) -> bool:
        now, patience, acted = self.site.now, self._tuning.patience_seconds, False
        for decision in decide(self._snapshot(), now, estimates=False, known=self._routes):
            job = decision.job
            if decision.step is Step.WAIT:
                if (
                    now
                    < (overdue := (job.queued.since if job.queued else job.submitted) + patience)
                    < self.due
                ):
                    self.due = max(overdue, self._next_tick(overdue))
                continue
            assert decision.chosen is not None
            run, pool, acted = self._runs[job.id], decision.chosen.pool, True
            if job.queued:
                self.clusters[job.queued.place.cluster].withdraw(run)
            self.commits += decision.step is Step.COMMIT
            self.recalls += decision.step is Step.RECALL
            there = [way for way in run.ways if way.partition.pool is pool]
            self.clusters[pool.place.cluster].submit(
                run, self._ways_in.setdefault((id(run.ways), id(pool)), there)
            )
            self._waiting[job.id] = replace(job, queued=Queued(place=pool.place, since=now, movable=True))
        return acted
