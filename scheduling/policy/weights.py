"""Billing units: a job counts as its GPUs, or as its share of a node's CPUs or memory if that is more."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

# Slurm rounds a job's units down. At one unit a GPU, any number of small CPU jobs would count as none.
UNITS_PER_GPU = 1000


def whole_gpus(units: int) -> int:
    return -(-units // UNITS_PER_GPU)


class Hardware(Protocol):
    @property
    def gpus(self) -> int: ...
    @property
    def cpus(self) -> int: ...
    @property
    def memory_mb(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Weights:
    per_cpu: float
    per_gib: float

    def units(self, gpus: int, cpus: int, memory_mb: int) -> int:
        return int(max(gpus * UNITS_PER_GPU, cpus * self.per_cpu, memory_mb / 1024 * self.per_gib))


WITHOUT_GPUS = Weights(per_cpu=125, per_gib=15.625)


def _rounded_down(weight: float) -> float:
    """To the five digits that survive a trip through scontrol."""
    places = 4 - math.floor(math.log10(weight))
    return float(f"{math.floor(weight * 10**places) / 10**places:.5g}")


def weights_of(nodes: Iterable[Hardware]) -> Weights:
    """The lightest among the nodes, so that no whole node counts as more than its GPUs."""
    with_gpus = [node for node in nodes if node.gpus]
    if not with_gpus:
        return WITHOUT_GPUS
    return Weights(
        per_cpu=_rounded_down(min(UNITS_PER_GPU * n.gpus / max(n.cpus, 1) for n in with_gpus)),
        per_gib=_rounded_down(min(UNITS_PER_GPU * n.gpus * 1024 / max(n.memory_mb, 1) for n in with_gpus)),
    )


def memory_per_cpu(nodes: Iterable[Hardware]) -> int:
    """What a job gets if it doesn't say. Slurm's own default is the whole node."""
    return max(1, min(node.memory_mb // max(node.cpus, 1) for node in nodes))
