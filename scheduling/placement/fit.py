"""Whether a pool could ever run a job, even when idle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scheduling.placement.snapshot import Need, NodeView, Pool
from scheduling.policy.weights import memory_per_cpu
from scheduling.sbatch import Shape, constraint_holds


class Piece(NamedTuple):
    """What a job takes of one node."""

    gpus: int
    cpus: int
    memory_mb: int


@dataclass(frozen=True, slots=True, eq=False)
class Fit:
    obstacle: str = ""  # empty when it fits
    gpus: int = 0
    units: int = 0  # what Slurm will count against the tier's cap
    pieces: tuple[Piece, ...] = ()  # on the fewest nodes, the largest first
    nodes: tuple[int, ...] = ()  # the indexes of the pool's nodes that could take part


def _gib(megabytes: int) -> str:
    return f"{megabytes / 1024:.4g} GiB"


def _memory(shape: Shape, default_per_cpu: int, *, nodes: int, cpus: int, gpus: int) -> int:
    if shape.memory_per_node_mb is not None:
        return shape.memory_per_node_mb * nodes
    if shape.memory_per_gpu_mb is not None and gpus:
        return shape.memory_per_gpu_mb * gpus
    return (shape.memory_per_cpu_mb or default_per_cpu) * cpus


def _able_nodes(need: Need, pool: Pool) -> Sequence[NodeView] | str:
    """The nodes that could take part, or why none could."""
    shape, nodes = need.shape, [node for node in pool.nodes if node.name not in need.exclude]
    if not nodes:
        return "--exclude leaves no node"
    if missing := need.nodelist - {node.name for node in nodes}:
        return f"--nodelist names {min(missing)}, which isn't among these nodes"
    if need.constraint:
        nodes = [node for node in nodes if constraint_holds(need.constraint, node.features)]
        if not nodes:
            return f"no node meets --constraint={need.constraint}"
    memory = _memory(shape, 0, nodes=1, cpus=shape.cpus_per_node, gpus=shape.gpus_per_node)
    demands: list[tuple[int, Callable[[NodeView], int], Callable[[int], str]]] = [
        (shape.gpus_per_node, lambda node: node.gpus, "{} GPUs".format),
        (shape.cpus_per_node, lambda node: node.cpus, "{} CPUs".format),
        (memory, lambda node: node.memory_mb, _gib),
    ]
    for wanted, has, spelled in demands:
        if (most := max(map(has, nodes))) < wanted:
            return f"it needs {spelled(wanted)} on one node, and the largest has {spelled(most)}"
        nodes = [node for node in nodes if has(node) >= wanted]
    return nodes


def is_of_model(pool: Pool, gpu_model: str) -> bool:
    """By the site's own name for it, or the catalogue's."""
    return gpu_model in (pool.place.gpu_model, pool.card.name, pool.card.family)


def _policy_obstacle(need: Need, pool: Pool) -> str:
    if need.regions is not None and pool.region not in need.regions:
        allowed = " or ".join(sorted(need.regions)) or "no region"
        return f"its data has to stay in {allowed}, and this cluster is in {pool.region or 'none'}"
    if need.only_standby and not pool.standby:
        return "it fails over only to a standby cluster"
    if missing := need.volumes - pool.volumes:
        return f"the volume {min(missing)} isn't mounted"
    return ""


def _card_obstacle(need: Need, pool: Pool) -> str:
    card = pool.card
    if not need.shape.gpus or not (need.vendor or need.gpu_memory_gb or need.precision):
        return ""
    if not card.vendor:
        return f"too little is known about {pool.place.gpu_model} GPUs"
    if need.vendor not in ("", card.vendor):
        return f"it needs {need.vendor.upper()} GPUs"
    if card.memory_gb < need.gpu_memory_gb:
        return f"it needs {need.gpu_memory_gb} GB on each GPU, and these have {card.memory_gb}"
    if need.precision and need.precision not in card.precisions:
        return f"it needs {need.precision}, which these GPUs lack"
    return ""


def _pieces(shape: Shape, node: NodeView, count: int, gpus: int, cpus: int, memory: int) -> tuple[Piece, ...]:
    """Nodes are filled one by one, unless the job names a number of them."""
    if shape.nodes == count > 1 or not gpus:
        shares = [gpus // count + (place < gpus % count) for place in range(count)]
    else:
        shares, left = [], gpus
        for later in reversed(range(count)):
            shares.append(max(0, min(node.gpus, left - later)))
            left -= shares[-1]
    pieces = []
    for share in shares:
        part = share / gpus if gpus else 1 / count
        by_node = shape.memory_per_node_mb is not None
        needs = math.ceil(cpus * part), math.ceil(memory / count if by_node else memory * part)
        pieces.append(Piece(share, min(node.cpus, needs[0]), min(node.memory_mb, needs[1])))
    return tuple(pieces)


def fit(need: Need, pool: Pool) -> Fit:
    if (found := pool.fits.get(need)) is None:
        found = pool.fits[need] = _fit(need, pool)
    return found


def _fit(need: Need, pool: Pool) -> Fit:
    if obstacle := _policy_obstacle(need, pool) or _card_obstacle(need, pool):
        return Fit(obstacle)
    if need.container and not pool.pyxis:
        return Fit("containers need Pyxis, which this cluster doesn't have")
    if need.last_task >= max(pool.max_array_size, 1):
        return Fit(f"an array's indexes must stay below {pool.max_array_size}")
    nodes = _able_nodes(need, pool)
    if isinstance(nodes, str):
        return Fit(nodes)
    shape = need.shape
    if len(nodes) < shape.nodes:
        return Fit(f"it needs {shape.nodes} nodes, and there are {len(nodes)}")

    largest = sorted(nodes, key=lambda node: (node.gpus, node.cpus), reverse=True)[: shape.max_nodes]
    for wanted, most, word in (
        (shape.gpus, sum(node.gpus for node in largest), "GPUs"),
        (shape.cpus, sum(node.cpus for node in largest), "CPUs"),
    ):
        if wanted > most:
            within = f" on {len(largest)} nodes" if 1 < len(largest) < len(nodes) else ""
            within = " on one node" if len(largest) == 1 < len(nodes) else within
            return Fit(f"it needs {wanted} {word}, and there are at most {most}{within}")

    first = largest[0]
    count = max(shape.nodes, math.ceil(shape.gpus / max(first.gpus, 1)), math.ceil(shape.cpus / first.cpus))
    gpus, cpus = (first.gpus * count, first.cpus * count) if shape.exclusive else (shape.gpus, shape.cpus)
    memory = _memory(shape, memory_per_cpu(pool.nodes), nodes=count, cpus=cpus, gpus=shape.gpus)
    if memory > (most := sum(node.memory_mb for node in largest)):
        return Fit(f"it needs {_gib(memory)} of memory, and there are at most {_gib(most)}")
    memory = memory or first.memory_mb * count
    able = {node.name for node in nodes}
    if len(need.nodelist) >= count:
        able &= need.nodelist
    return Fit(
        gpus=gpus,
        units=pool.weights.units(gpus, cpus, memory),
        pieces=_pieces(shape, first, count, gpus, cpus, memory),
        nodes=tuple(index for index, node in enumerate(pool.nodes) if node.name in able),
    )
