"""The fleet as one viewer may know it. What isn't in these values can't reach their browser."""

from collections import defaultdict
from dataclasses import dataclass

from django.urls import reverse

from federation.models import Cluster, Node
from federation.slurm.records import NodeState
from scheduling.models import Attempt
from tenants.access import Actor


@dataclass(frozen=True, slots=True)
class Holder:
    url: str
    name: str
    tier: str


@dataclass(frozen=True, slots=True)
class Gpu:
    index: int
    busy: bool
    holder: Holder | None  # only a workload that the viewer may open


@dataclass(frozen=True, slots=True)
class MapNode:
    id: int
    name: str
    state: str
    gpu_model: str
    cpus: int
    gpus: tuple[Gpu, ...]


@dataclass(frozen=True, slots=True)
class MapCluster:
    name: str
    description: str
    state: str
    membership: str
    nodes: tuple[MapNode, ...]

    @property
    def gpus(self) -> int:
        return sum(len(node.gpus) for node in self.nodes)

    @property
    def idle(self) -> int:
        return sum(not gpu.busy for node in self.nodes if node.state == NodeState.UP for gpu in node.gpus)


def _holders(actor: Actor) -> dict[tuple[int, str], dict[int, Holder]]:
    """By cluster and node, then by the GPU's index."""
    holders: dict[tuple[int, str], dict[int, Holder]] = defaultdict(dict)
    visible = Attempt.objects.filter(ended_at=None, gpus_held__gt=0, workload__project__in=actor.projects())
    columns = ("cluster", "held", "workload", "workload__name", "workload__tier")
    for cluster, held, workload, name, tier in visible.values_list(*columns):
        holder = Holder(reverse("workload", args=[workload]), name, tier)
        for node, indexes in held.items():
            holders[cluster, node].update(dict.fromkeys(indexes, holder))
    return holders


def fleet_map(actor: Actor) -> list[MapCluster]:
    holders = _holders(actor)
    nodes = defaultdict(list)
    for node in Node.objects.all():
        ours = holders[node.cluster_id, node.name]
        gpus = tuple(Gpu(i, i in ours or i in node.busy, ours.get(i)) for i in range(node.gpus))
        nodes[node.cluster_id].append(
            MapNode(node.pk, node.name, node.state, node.gpu_model, node.cpus, gpus)
        )
    return [
        MapCluster(c.name, c.description, c.state, c.membership, tuple(nodes[c.pk]))
        for c in Cluster.objects.filter(kind=Cluster.Kind.SLURM)
    ]
