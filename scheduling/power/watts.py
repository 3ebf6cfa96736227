"""What machines draw, and the work that makes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from federation.catalogue import Card

# Nominal limits of one device as Slurm counts them. A card's name comes before its family.
GPU_WATTS = {
    "v100": 300,
    "v100s": 250,
    "t4": 70,
    "a2": 60,
    "a10": 150,
    "a10g": 300,
    "a16": 65,
    "a30": 165,
    "a40": 300,
    "a6000": 300,
    "a100": 400,
    "a100-pcie-40gb": 250,
    "a100-pcie-80gb": 300,
    "l4": 72,
    "l40": 300,
    "l40s": 350,
    "rtx-6000-ada": 300,
    "rtx-pro-6000": 600,
    "h20": 400,
    "h100": 700,
    "h100-pcie": 350,
    "h100-nvl": 400,
    "h200": 700,
    "h200-nvl": 600,
    "gh200": 1000,
    "b200": 1000,
    "gb200": 1200,
    "b300": 1400,
    "gb300": 1400,
    "mi100": 300,
    "mi210": 300,
    "mi250": 280,
    "mi250x": 280,
    "mi300a": 760,
    "mi300x": 750,
    "mi325x": 1000,
    "mi350x": 1000,
    "mi355x": 1400,
}
UNKNOWN_GPU_WATTS = 700
HOST_WATTS, CPU_WATTS = 300, 5
FANS = 1.2  # and the losses of its power supplies
IDLE_SHARE = 0.2


class Key(NamedTuple):
    cluster: str
    node: str


def range_of(
    card: Card | None, gpus: int, cpus: int, idle: int | None, most: int | None, reading: float | None
) -> tuple[float, float]:
    """Idle and at full load: as stated, or else estimated, and then never less than it is seen to draw."""
    each = card and (GPU_WATTS.get(card.name) or GPU_WATTS.get(card.family))
    estimate = FANS * (HOST_WATTS + CPU_WATTS * cpus + gpus * (each or UNKNOWN_GPU_WATTS))
    top = max(estimate, reading or 0, idle or 0) if most is None else most
    return min(IDLE_SHARE * top if idle is None else idle, top), top


@dataclass(frozen=True, slots=True, kw_only=True)
class Draw:
    """One machine."""

    key: Key
    idle: float
    most: float
    used: float = 0  # the share of its GPUs that jobs hold, or of its CPUs if it has none
    firm: float = 0  # the part of that which nothing may preempt

    def at(self, share: float) -> float:
        return self.idle + (self.most - self.idle) * min(share, 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Load:
    """One running attempt."""

    id: int
    level: int
    shares: Mapping[Key, float]
    started: float = 0
    restarts: bool = True
    safe: bool = False  # within its minimum run time
    leaving: bool = False

    @property
    def turn(self) -> tuple[object, ...]:
        """The weakest goes first. Within a tier, what can run again, and then what has least to lose."""
        return self.level, not any(self.shares.values()), not self.restarts, -self.started, -self.id
