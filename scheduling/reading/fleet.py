"""The fleet, as pools."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from django.contrib.postgres.aggregates import ArrayAgg
from django_scopes import scopes_disabled

from federation.actions.holds import POWER_MARK
from federation.catalogue import Card
from federation.models import Cluster, GpuModel, Link, Node, NodeHold, Overlay, Volume
from federation.slurm.records import NodeState
from scheduling.members.crossing import nodes_of
from scheduling.models import ClusterPolicy, Maintenance, Occupancy, Reservation
from scheduling.models.reservations import unfinished
from scheduling.placement.fit import is_of_model
from scheduling.placement.snapshot import LEVEL, Distance, Holding, NodeView, Parked, Place, Pool, Window
from scheduling.policy.weights import weights_of
from scheduling.reading.terms import tier_times
from tenants.tiers import Tier

NODE_COLUMNS = (
    "cluster",
    "gpu_model",
    "name",
    "gpus",
    "cpus",
    "memory_mb",
    "features",
    "switch",
    "state",
    "reason",
)


@dataclass(frozen=True)
class MountedVolume:
    row: Volume
    clusters: frozenset[int]


class Fleet:
    """One look at the fleet. Each part is read when it is first asked for."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.clusters = {cluster.name: cluster for cluster in Cluster.objects.all()}
        self.names = {cluster.pk: name for name, cluster in self.clusters.items()}
        self.members = [cluster for cluster in self.clusters.values() if cluster.is_moorage]
        self.times = tier_times()

    @cached_property
    def cards(self) -> dict[tuple[int, str], Card]:
        return {(row.cluster_id, row.name): row.card for row in GpuModel.objects.all()}

    @cached_property
    def overlaid(self) -> frozenset[str]:
        """The clusters that have a Kubernetes."""
        return frozenset(
            Overlay.objects.filter(cluster__in=self.names).values_list("cluster__name", flat=True)
        )

    @cached_property
    def volumes(self) -> dict[str, MountedVolume]:
        rows = Volume.objects.annotate(mounts=ArrayAgg("clusters"))
        return {row.name: MountedVolume(row, frozenset(row.mounts)) for row in rows}

    @cached_property
    @scopes_disabled()
    def reservations(self) -> dict[str, Reservation]:
        """Every tenant's, since each takes nodes from the rest."""
        return Reservation.objects.filter(unfinished(self.now)).in_bulk()

    @cached_property
    def maintenance(self) -> list[Maintenance]:
        return list(Maintenance.objects.filter(unfinished(self.now)))

    @cached_property
    def windows(self) -> dict[int, list[Window]]:
        """By cluster: bookings, maintenance and the site's own reservations, the earliest first."""
        windows = defaultdict(list)
        for row in (*self.reservations.values(), *self.maintenance):
            window = Window(frozenset(row.nodes), row.starts.timestamp(), row.ends.timestamp())
            windows[row.cluster_id].append(window)
        for cluster, own in ClusterPolicy.objects.exclude(site_windows=[]).values_list(
            "cluster", "site_windows"
        ):
            windows[cluster] += [Window(frozenset(nodes), starts, ends) for nodes, starts, ends in own]
        return {pk: sorted(windows[pk], key=lambda window: window.starts) for pk in self.names}

    @cached_property
    def _nodes(self) -> list[tuple[Any, ...]]:
        return list(Node.objects.values_list(*NODE_COLUMNS))

    @cached_property
    def parked(self) -> dict[tuple[int, str], Parked]:
        """The nodes that only power keeps work off. A fleet that has none pays no query for it."""
        marked = {(row[0], row[2]) for row in self._nodes if row[-1].startswith(POWER_MARK)}
        holders = defaultdict(set)
        for cluster, name, holder in (
            NodeHold.objects.values_list("machine__cluster", "machine__name", "holder") if marked else ()
        ):
            holders[cluster, name].add(holder)
        return {
            key: Parked(min(holders[key], key=NodeHold.FOR_POWER.index))
            for key in marked
            if holders[key] and holders[key].issubset(NodeHold.FOR_POWER)
        }

    @cached_property
    def pools(self) -> tuple[Pool, ...]:
        nodes: dict[int, dict[str, list[NodeView]]] = defaultdict(lambda: defaultdict(list))
        parked = self.parked
        for cluster, model, name, gpus, cpus, memory, features, switch, state, _ in self._nodes:
            size = {"gpus": gpus, "cpus": cpus, "memory_mb": memory}
            view = NodeView(
                name=name,
                features=frozenset(features),
                switch=switch,
                up=state == NodeState.UP,
                parked=parked.get((cluster, name)) if parked else None,
                **size,
            )
            nodes[cluster][model].append(view)
        pools = {
            (cluster.pk, model): pool
            for cluster in self.clusters.values()
            for model in nodes[cluster.pk]
            if (pool := self._pool(cluster, model, nodes[cluster.pk])).nodes
        }
        booked = (
            self._booked(row, pools.get((row.cluster_id, row.gpu_model)))
            for row in self.reservations.values()
        )
        offered = (self._offered(m, pool) for m in self.members if m.offer for pool in m.offer["pools"])
        return (*pools.values(), *offered, *filter(None, booked))

    def _offered(self, member: Cluster, offered: dict[str, Any]) -> Pool:
        model = offered["gpu_model"]
        pool = self._pool(member, model, {model: list(nodes_of(member, offered))})
        return replace(
            pool,
            closed=pool.closed or ("taking no work" if member.offer and member.offer["closed"] else ""),
            pyxis=offered["pyxis"],
            largest=max(1, offered["reserved"], offered["burst"]),
        )

    def _pool(self, cluster: Cluster, model: str, nodes: dict[str, list[NodeView]]) -> Pool:
        members = tuple(node for node in nodes[model] if model or not node.gpus)
        names, membership = {node.name for node in members}, cluster.membership
        return Pool(
            place=Place(cluster.name, model),
            nodes=members,
            weights=weights_of(members if model else (node for group in nodes.values() for node in group)),
            card=self.cards.get((cluster.pk, model)) or Card(name=model),
            online=cluster.online,
            closed="" if membership == Cluster.Membership.OPEN else membership,
            leaving=bool(cluster.given_up_at) or cluster.on_its_way_out or cluster.observed,
            standby=cluster.standby,
            region=cluster.region,
            volumes=frozenset(name for name, volume in self.volumes.items() if cluster.pk in volume.clusters),
            pyxis=cluster.pyxis,
            max_array_size=cluster.max_array_size,
            windows=tuple(window for window in self.windows[cluster.pk] if window.nodes & names),
        )

    def _booked(self, row: Reservation, pool: Pool | None) -> Pool | None:
        if pool is None or not (nodes := tuple(node for node in pool.nodes if node.name in row.nodes)):
            return None
        place = pool.place._replace(reservation=row.pk)
        return replace(pool, place=place, nodes=nodes, windows=(), opens=row.starts.timestamp())

    def aliases(self, gpu_model: str) -> frozenset[tuple[str, str]]:
        """Each cluster's own names for a model."""
        return frozenset(pool.place[:2] for pool in self.pools if gpu_model and is_of_model(pool, gpu_model))

    def holdings(self) -> dict[str, tuple[Holding, ...]]:
        now, beyond_reach = self.now.timestamp(), LEVEL[Tier.GUARANTEED]

        def level(tier: str, started: float) -> int:
            """The site's own jobs can't be preempted, nor can one that is within its minimum run time."""
            safe = not tier or now < started + self.times[Tier(tier)].min_run_seconds
            return beyond_reach if safe else LEVEL[Tier(tier)]

        return {
            self.names[cluster]: tuple(
                Holding(node, gpus, cpus, memory, level(tier, started), ends)
                for node, gpus, cpus, memory, tier, started, ends in held
            )
            for cluster, held in Occupancy.objects.filter(cluster__in=self.names).values_list(
                "cluster", "holdings"
            )
        }

    def distances(self) -> dict[frozenset[str], Distance]:
        links = Link.objects.filter(one__in=self.names, other__in=self.names)
        return {
            frozenset((self.names[one], self.names[other])): Distance(latency_ms, gbps)
            for one, other, latency_ms, gbps in links.values_list("one", "other", "latency_ms", "gbps")
        }
