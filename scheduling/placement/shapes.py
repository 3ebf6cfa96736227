"""How a job would lie on idle nodes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from scheduling.policy.weights import Hardware, Weights
from scheduling.sbatch import Shape


class Piece(NamedTuple):
    """What a job takes of one node, or all that the node has."""

    gpus: int
    cpus: int
    memory_mb: int


NOTHING = Piece(0, 0, 0)
Sizes = tuple[tuple[Piece, tuple[int, ...]], ...]  # each size of node and their indexes, the largest first


@dataclass(frozen=True, slots=True, eq=False)
class Fit:
    obstacle: str = ""  # empty when it fits
    gpus: int = 0
    units: int = 0  # what Slurm will count against the tier's cap
    pieces: tuple[Piece, ...] = ()  # on the fewest nodes, the largest first
    nodes: tuple[int, ...] = ()  # the indexes of the pool's nodes that could take part
    least: Piece = NOTHING  # a node with less than this free is of no use to it


def sizes_of(nodes: Iterable[tuple[int, Hardware]]) -> Sizes:
    alike: dict[Piece, list[int]] = {}
    for index, node in nodes:
        alike.setdefault(Piece(node.gpus, node.cpus, node.memory_mb), []).append(index)
    return tuple((size, tuple(alike[size])) for size in sorted(alike, reverse=True))


def _gib(megabytes: int) -> str:
    return f"{megabytes / 1024:.4g} GiB"


def _memory(shape: Shape, default_per_cpu: int, *, nodes: int, cpus: int, gpus: int) -> int:
    if shape.memory_per_node_mb is not None:
        return shape.memory_per_node_mb * nodes
    if shape.memory_per_gpu_mb is not None and gpus:
        return shape.memory_per_gpu_mb * gpus
    return (shape.memory_per_cpu_mb or default_per_cpu) * cpus


_WORDS: tuple[Callable[[int], str], ...] = ("{} GPUs".format, "{} CPUs".format, _gib)


def _large_enough(shape: Shape, sizes: Sizes) -> Sizes | str:
    memory = _memory(shape, 0, nodes=1, cpus=shape.cpus_per_node, gpus=shape.gpus_per_node)
    for n, wanted in enumerate((shape.gpus_per_node, shape.cpus_per_node, memory)):
        if not (able := tuple([entry for entry in sizes if entry[0][n] >= wanted])):
            most = max(size[n] for size, _ in sizes)
            return f"it needs {_WORDS[n](wanted)} on one node, and the largest has {_WORDS[n](most)}"
        sizes = able
    return sizes


def _fewest(shape: Shape, largest: Sequence[Piece], per_cpu: int) -> Sequence[Piece] | str:
    """The first of these nodes that hold the job between them."""
    gpus = cpus = memory = 0
    for count, node in enumerate(largest, 1):
        gpus, cpus, memory = gpus + node.gpus, cpus + node.cpus, memory + node.memory_mb
        if count >= shape.nodes and gpus >= shape.gpus and cpus >= shape.cpus:
            taken = cpus if shape.exclusive else shape.cpus
            if (wanted := _memory(shape, per_cpu, nodes=count, cpus=taken, gpus=shape.gpus)) <= memory:
                return largest[:count]
    if shape.gpus > gpus:
        return f"it needs {shape.gpus} GPUs, and there are at most {gpus}"
    if shape.cpus > cpus:
        return f"it needs {shape.cpus} CPUs, and there are at most {cpus}"
    return f"it needs {_gib(wanted)} of memory, and there are at most {_gib(memory)}"


def _deal(total: int, least: Sequence[int], most: Sequence[int]) -> list[int]:
    """Each has its least, and what is left fills them one by one."""
    shares = [min(pair) for pair in zip(least, most, strict=True)]
    left = total - sum(shares)
    for n, room in enumerate(most):
        more = max(0, min(left, room - shares[n]))
        shares[n], left = shares[n] + more, left - more
    return shares


def _pieces(shape: Shape, nodes: Sequence[Piece], whole: Piece) -> tuple[Piece, ...]:
    """Nodes are filled one by one, unless the job names a number of them. CPUs and memory follow the GPUs."""
    if (count := len(nodes)) == 1:
        return (whole,)
    most_gpus, most_cpus, most_memory = zip(*nodes, strict=True)
    even = [whole.gpus // count + (n < whole.gpus % count) for n in range(count)]
    gpus = _deal(whole.gpus, even if shape.nodes == count else [min(1, share) for share in even], most_gpus)
    parts = [share / whole.gpus if whole.gpus else 1 / count for share in gpus]
    cpus = _deal(whole.cpus, [math.floor(whole.cpus * part) for part in parts], most_cpus)
    parts = [1 / count] * count if shape.memory_per_node_mb is not None else parts
    memory = _deal(whole.memory_mb, [math.floor(whole.memory_mb * part) for part in parts], most_memory)
    return tuple(map(Piece, gpus, cpus, memory))


@lru_cache(maxsize=8192)
def lay_out(shape: Shape, sizes: Sizes, weights: Weights, memory_per_cpu: int) -> Fit:
    """Pools of like hardware, and needs of one shape, share the answer."""
    able = _large_enough(shape, sizes)
    if isinstance(able, str):
        return Fit(able)
    every: list[Piece] = []
    indexes: list[int] = []
    for size, alike in able:
        every += [size] * len(alike)
        indexes += alike
    if len(every) < shape.nodes:
        return Fit(f"it needs {shape.nodes} nodes, and there are {len(every)}")
    nodes = _fewest(shape, largest := every[: shape.max_nodes], memory_per_cpu)
    if isinstance(nodes, str):
        within = " on one node" if len(largest) == 1 else f" on {len(largest)} nodes"
        return Fit(nodes + within * (len(largest) < len(every)))

    has = Piece(*map(sum, zip(*nodes, strict=True)))
    gpus, cpus = has[:2] if shape.exclusive else (shape.gpus, shape.cpus)
    memory = _memory(shape, memory_per_cpu, nodes=len(nodes), cpus=cpus, gpus=shape.gpus) or has.memory_mb
    pieces = _pieces(shape, nodes, Piece(gpus, cpus, memory))
    least = Piece(*map(min, zip(*pieces, strict=True)))
    return Fit("", gpus, weights.units(gpus, cpus, memory), pieces, tuple(sorted(indexes)), least)
