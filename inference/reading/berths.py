"""Where an endpoint's pod could run: on the nodes that are lent to its project."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from federation.kubernetes import names
from federation.models import Cluster
from inference.autoscaler.snapshot import Shortage
from inference.models import Endpoint, Replica
from inference.reading.fitting import fit_of
from inference.reading.pod_recipes import service_size
from inference.reading.recipes import ServiceJob
from scheduling.models import Loan, Workload
from scheduling.placement.fit import is_of_model
from scheduling.placement.snapshot import NodeView, Pool
from scheduling.reading.fleet import Fleet
from scheduling.reading.house import house_project


def place_of(cluster: str, name: str) -> str:
    """Of a GPU model or a node. Apart from Slurm's, since giving up a job there frees nothing here."""
    return f"{cluster}/kubernetes/{name}"


@dataclass(frozen=True, slots=True)
class Berth:
    """A workload has one shape, so a replica is for one kind of node."""

    cluster: Cluster
    pool: Pool
    gpus: int
    nodes: tuple[NodeView, ...]  # those of the pool that are large enough

    @property
    def gpu_model(self) -> str:
        return self.pool.place.gpu_model


def _service_berths(service: Endpoint, fleet: Fleet) -> list[Berth]:
    assert service.project is not None
    job, regions, (cpus, memory) = (
        ServiceJob(**service.job),
        service.project.allowed_regions,
        service_size(service),
    )

    def holds(node: NodeView) -> bool:
        return node.gpus >= job.gpus and node.cpus >= cpus and node.memory_mb >= memory

    return [
        Berth(cluster, pool, job.gpus, nodes)
        for pool in fleet.pools
        for cluster in [fleet.clusters[pool.place.cluster]]
        if cluster.name in fleet.overlaid and not pool.place.reservation
        if service.cluster_id in (None, cluster.pk)
        if not service.gpu_model or is_of_model(pool, service.gpu_model)
        if pool.volumes.issuperset(job.volumes) and (regions is None or pool.region in regions)
        if (nodes := tuple(filter(holds, pool.nodes)))
    ]


def possible_berths(endpoint: Endpoint, fleet: Fleet) -> list[Berth]:
    """Whether or not their nodes are lent. For a model, the fewest GPUs and the smallest card come first."""
    if endpoint.kind == Endpoint.Kind.SERVICE:
        return sorted(_service_berths(endpoint, fleet), key=lambda berth: berth.pool.card.memory_gb)
    found = fit_of(endpoint, fleet)
    pools = {pool.place[:2]: pool for pool in fleet.pools if not pool.place.reservation}
    return [
        Berth(fleet.clusters[o.cluster], pool, o.gpus, tuple(n for n in pool.nodes if n.gpus >= o.gpus))
        for o in (found.options if found else ())
        for pool in [pools[o.cluster, o.gpu_model]]
    ]


class Berths:
    """Read it outside any scope. It knows replicas' GPUs, and not those of a tenant's own pods."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._lent_berths: dict[int, list[Berth]] = {}

    @cached_property
    def _lent(self) -> dict[tuple[int, str], int]:
        """The project of each open node, by cluster and name. A namespace's quota is its own loans."""
        held = (Workload.State.RUNNING, Workload.State.UNKNOWN)
        loans = Loan.objects.filter(
            open=True, workload__ended_at=None, workload__state__in=held, workload__cancelled_by=""
        )
        rows = loans.values_list("cluster", "node", "workload__project")
        return {(cluster, node): project for cluster, node, project in rows}

    @cached_property
    def _with_slurm(self) -> set[tuple[int, str]]:
        return {
            (cluster.pk, names.node(node.name))
            for pool in self.fleet.pools
            for cluster in [self.fleet.clusters[pool.place.cluster]]
            for node in pool.nodes
            if cluster.name in self.fleet.overlaid and (cluster.pk, node.name) not in self._lent
        }

    def is_taken_back(self, cluster: Cluster, node: str) -> bool:
        """Known a moment before its pods are evicted, and also while the API server is away."""
        return (cluster.pk, node) in self._with_slurm

    @cached_property
    def _held(self) -> Counter[str]:
        rows = Replica.objects.filter(ended_at=None).exclude(node="")
        held: Counter[str] = Counter()
        for cluster, node, gpus in rows.values_list("workload__cluster__name", "node", "workload__gpus"):
            held[place_of(cluster, node)] += gpus
        return held

    def _free_on(self, cluster: str, node: NodeView) -> int:
        return node.gpus - self._held[place_of(cluster, names.node(node.name))]

    @property
    def free(self) -> dict[str, int]:
        return {
            place_of(cluster.name, names.node(node.name)): self._free_on(cluster.name, node)
            for pool in self.fleet.pools
            for cluster in [self.fleet.clusters[pool.place.cluster]]
            for node in pool.nodes
            if (cluster.pk, node.name) in self._lent
        }

    def lent(self, endpoint: Endpoint) -> list[Berth]:
        """With only the nodes that its project has."""
        if endpoint.pk not in self._lent_berths:
            project = endpoint.project or house_project()
            self._lent_berths[endpoint.pk] = [
                Berth(berth.cluster, berth.pool, berth.gpus, nodes)
                for berth in possible_berths(endpoint, self.fleet)
                if project and not berth.pool.closed and not berth.pool.leaving
                if (
                    nodes := tuple(
                        n for n in berth.nodes if self._lent.get((berth.cluster.pk, n.name)) == project.pk
                    )
                )
            ]
        return self._lent_berths[endpoint.pk]

    def _room(self, berth: Berth) -> int:
        """For so many replicas."""
        if not berth.gpus:
            return len(berth.nodes)
        return sum(self._free_on(berth.cluster.name, node) // berth.gpus for node in berth.nodes)

    def _has_spare_room(self, endpoint: Endpoint, berth: Berth) -> bool:
        """Beyond what its pods that are on their way there will take."""
        coming = Replica.objects.filter(
            endpoint=endpoint,
            ended_at=None,
            node="",
            workload__cluster=berth.cluster,
            workload__gpu_model=berth.gpu_model,
        )
        return berth.cluster.online and self._room(berth) > (coming.count() if berth.gpus else 0)

    def best(self, endpoint: Endpoint) -> Berth | None:
        return min(self.lent(endpoint), key=lambda b: not self._has_spare_room(endpoint, b), default=None)

    def why_none(self, endpoint: Endpoint) -> str:
        if self.lent(endpoint):
            return ""
        whose = endpoint.project or house_project() or "the operator"
        return f"No node that can hold it is lent to {whose}. It starts as soon as one is."

    def why_elsewhere(self, endpoint: Endpoint, replica: Replica, *, waited: bool) -> str:
        """Why a replica whose pod has no node should make way for another."""
        berths, asked = self.lent(endpoint), (replica.workload.cluster_id, replica.workload.gpu_model)
        own = next((berth for berth in berths if (berth.cluster.pk, berth.gpu_model) == asked), None)
        if own is None:
            return "The nodes that it waited for are no longer lent."
        stuck = waited and not (own.cluster.online and self._room(own))
        elsewhere = stuck and any(self._has_spare_room(endpoint, berth) for berth in berths)
        return "There is room on other nodes." if elsewhere else ""

    def shortage(self, workload: Workload) -> Shortage | None:
        """None if nothing that Moorage can see keeps it waiting."""
        cluster = self.fleet.names.get(workload.cluster_id or 0, "")
        mine = [
            node
            for pool in self.fleet.pools
            if pool.place == (cluster, workload.gpu_model, "")
            for node in pool.nodes
            if self._lent.get((workload.cluster_id or 0, node.name)) == workload.project_id
        ]
        if not workload.gpus or any(self._free_on(cluster, node) >= workload.gpus for node in mine):
            return None
        return Shortage(gpus=workload.gpus, places=frozenset([place_of(cluster, workload.gpu_model)]))
