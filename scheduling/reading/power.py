"""Machines and running work, as what decides about power takes them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from django.conf import settings
from django.core.cache import cache
from django.db.models import Q

from federation.actions.holds import POWER_MARK, taken_by_a_person
from federation.hardware.records import Power
from federation.models import Cluster, Machine, Node, NodeHold
from federation.slurm.records import NodeState
from scheduling.demands import Demands
from scheduling.models import Attempt, Workload
from scheduling.placement.snapshot import LEVEL, Holding
from scheduling.power.wants import GUARANTEED
from scheduling.power.watts import Key, Load, range_of
from scheduling.reading.fleet import Fleet

LISTED_KEPT_SECONDS = 600


def note_listing(cluster: Cluster, began: datetime) -> None:
    """What is on record of the cluster's jobs is no older than this."""
    cache.set(f"listed:{cluster.pk}", began, LISTED_KEPT_SECONDS)


@dataclass(frozen=True)
class Seen:
    """A machine, with all that is known of its node."""

    key: Key
    machine: Machine
    node: Node | None
    holds: dict[str, NodeHold]
    holdings: list[Holding]
    listed_at: datetime | None
    heard: bool  # its BMC has answered lately

    @property
    def up(self) -> bool:
        return self.node is not None and self.node.state == NodeState.UP

    @property
    def ours(self) -> bool:
        """Nothing but power keeps work off it."""
        if self.node is None or self.machine.cluster.observed or self.holds.keys() - set(NodeHold.FOR_POWER):
            return False
        return not taken_by_a_person(self.node.state, self.node.reason)

    @property
    def marked(self) -> bool:
        return self.node is not None and not self.up and self.node.reason.startswith(POWER_MARK)

    @property
    def draws(self) -> bool:
        return not (self.heard and self.machine.power == Power.OFF)

    def shut_by(self, holder: str) -> bool:
        """Slurm had drained it before its jobs were listed, so it has no job that isn't known."""
        drained_at = self.holds[holder].drained_at if holder in self.holds else None
        return bool(not self.up and drained_at and self.listed_at and self.listed_at > drained_at)

    def share(self, gpus: int, cpus: float) -> float:
        if self.node is None:
            return 0
        return min(1.0, gpus / self.node.gpus if self.node.gpus else cpus / max(self.node.cpus, 1))

    def used(self, level: int = 0) -> float:
        held = [holding for holding in self.holdings if holding.level >= level]
        return self.share(sum(h.gpus for h in held), sum(h.cpus for h in held))


class Plant:
    """One look at some machines. Read it outside any scope."""

    def __init__(self, fleet: Fleet, which: Q) -> None:
        self.fleet = fleet
        # First, so that the jobs which are read next are at least as new.
        listed = cache.get_many([f"listed:{pk}" for pk in fleet.names])
        held: dict[Key, list[Holding]] = defaultdict(list)
        for cluster, holdings in fleet.holdings().items():
            for holding in holdings:
                held[Key(cluster, holding.node)].append(holding)
        nodes = {(node.cluster_id, node.name): node for node in Node.objects.defer("features")}
        rows = Machine.objects.filter(which, cluster__in=fleet.names).defer("sensors", "inventory", "gpus")
        lately = fleet.now - timedelta(seconds=max(3 * settings.BMC_SECONDS, 30))
        self.machines: dict[Key, Seen] = {}
        for row in rows.select_related("rack__site", "cluster").prefetch_related("holds"):
            key = Key(row.cluster.name, row.name)
            self.machines[key] = Seen(
                key,
                row,
                nodes.get((row.cluster_id, row.name)),
                {hold.holder: hold for hold in row.holds.all()},
                held[key],
                listed.get(f"listed:{row.cluster_id}"),
                bool(row.bmc_url and not row.bmc_error and row.bmc_seen_at and row.bmc_seen_at > lately),
            )

    def draw(self, seen: Seen) -> tuple[float, float, float, float]:
        """Its idle and full power, the share that is used, and the share that is firm."""
        machine, node = seen.machine, seen.node
        card = self.fleet.cards.get((machine.cluster_id, node.gpu_model)) if node else None
        size = (node.gpus, node.cpus) if node else (0, 0)
        reading = machine.watts if seen.heard else None
        idle, most = range_of(card, *size, machine.idle_watts, machine.most_watts, reading)
        # Nothing is known of what a machine does outside Slurm.
        return (idle, most, seen.used(), seen.used(GUARANTEED)) if node else (idle, most, 1, 1)

    @cached_property
    def attempts(self) -> dict[int, Attempt]:
        clusters = {seen.machine.cluster_id for seen in self.machines.values()}
        at_work = (Attempt.State.STARTING, Attempt.State.RUNNING)
        rows = Attempt.objects.filter(ended_at=None, state__in=at_work, cluster__in=clusters)
        return rows.select_related("workload").defer("verdicts", "workload__submission").in_bulk()

    def _load(self, attempt: Attempt) -> Load:
        workload, cluster = attempt.workload, self.fleet.names[attempt.cluster_id]
        names, tier = list(attempt.held or attempt.nodes), workload.counted_tier
        cpus = 0 if attempt.held else Demands.from_json(workload.demands).shape.cpus / max(len(names), 1)
        started = (attempt.started_at or self.fleet.now).timestamp()
        return Load(
            id=attempt.pk,
            level=LEVEL[tier],
            shares={
                seen.key: seen.share(len(attempt.held.get(name, ())), cpus)
                for name in names
                if (seen := self.machines.get(Key(cluster, name)))
            },
            started=started,
            restarts=workload.restart != Workload.Restart.NOBODY,
            safe=self.fleet.now.timestamp() < started + self.fleet.times[tier].min_run_seconds,
            leaving=bool(attempt.evicted or workload.cancelled_by),
        )

    @cached_property
    def loads(self) -> list[Load]:
        return [load for load in map(self._load, self.attempts.values()) if load.shares]
