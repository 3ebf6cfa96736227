"""Whether a pool could ever run a job, even when idle."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scheduling.placement.snapshot import Need, NodeView, Pool
from scheduling.policy.weights import memory_per_cpu
from scheduling.sbatch import Shape, constraint_holds


@dataclass(frozen=True, slots=True)
class Fit:
    obstacle: str = ""  # empty when it fits
    units: int = 0  # what Slurm will count against the tier's cap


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


@functools.lru_cache(maxsize=256)
def fit(need: Need, pool: Pool) -> Fit:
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
    return Fit(units=pool.weights.units(gpus, cpus, memory or first.memory_mb * count))
