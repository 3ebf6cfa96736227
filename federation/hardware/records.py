"""What hardware says of itself. A reading that is missing is None, and never 0."""

from dataclasses import dataclass
from enum import StrEnum


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"
    CRITICAL = "critical"
    UNKNOWN = "unknown"


class Power(StrEnum):
    ON = "on"
    OFF = "off"
    CHANGING = "changing"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuReading:
    index: int  # of the card. Under MIG, Slurm's are of slices: see `gpus.tying`
    uuid: str = ""
    model: str = ""
    utilisation: float | None = None  # percent
    memory_used_mb: float | None = None
    memory_total_mb: float | None = None
    watts: float | None = None
    celsius: float | None = None
    ecc_corrected: int | None = None  # since the driver was loaded
    ecc_uncorrected: int | None = None
    xid: int | None = None  # the latest; 0 is none
    mig: tuple[str, ...] | None = None  # its slices' profiles; empty when MIG is off
    emulated: bool = False
