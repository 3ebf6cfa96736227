"""Whether a rule's signal is there, and when a signal that comes and goes amounts to an incident."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from federation.hardware.records import GpuReading, Health

FLAPS = 3  # this many appearances count as one that has lasted


class Signal(StrEnum):
    BMC_CRITICAL = "bmc_critical"
    BMC_WARNING = "bmc_warning"
    BMC_LOG = "bmc_log"
    BMC_SILENT = "bmc_silent"
    INLET_CELSIUS = "inlet_celsius"
    GPU_CELSIUS = "gpu_celsius"
    GPU_ECC = "gpu_ecc"
    GPU_XID = "gpu_xid"
    GPU_MISSING = "gpu_missing"
    NODE_DOWN = "node_down"


OF_GPUS = (Signal.GPU_CELSIUS, Signal.GPU_ECC, Signal.GPU_XID, Signal.GPU_MISSING)
WITH_THRESHOLD = (Signal.INLET_CELSIUS, Signal.GPU_CELSIUS, Signal.GPU_ECC)


@dataclass(frozen=True, slots=True, kw_only=True)
class Vitals:
    health: str = Health.UNKNOWN
    faults: Sequence[str] = ()
    celsius: float | None = None
    bmc_error: str = ""
    logged: Sequence[str] = ()  # its BMC's recent critical entries
    gpus: Sequence[GpuReading] = ()
    expected_gpus: int = 0
    down: str = ""  # Slurm's reason, if it has the node as down and nobody meant it to be


@dataclass(frozen=True, slots=True)
class Finding:
    text: str = ""  # empty when the signal is known not to be there
    gpus: tuple[int, ...] = ()


def _of_gpus(signal: Signal, threshold: float, codes: Collection[int], vitals: Vitals) -> Finding | None:
    if signal == Signal.GPU_MISSING:
        # Slurm counts slices, and a reading is of a whole card.
        found = sum(len(gpu.mig or ()) or 1 for gpu in vitals.gpus)
        lacks = f"{found} of its {vitals.expected_gpus} GPUs answer." if found < vitals.expected_gpus else ""
        return Finding(lacks) if vitals.gpus else None
    name, words = {
        Signal.GPU_CELSIUS: ("celsius", "is at {:.0f} °C"),
        Signal.GPU_ECC: ("ecc_uncorrected", "has had {} uncorrected ECC errors"),
        Signal.GPU_XID: ("xid", "reports Xid {}"),
    }[signal]
    known = {gpu.index: value for gpu in vitals.gpus if (value := getattr(gpu, name)) is not None}
    bad = {i: v for i, v in known.items() if (v in codes if signal == Signal.GPU_XID else v >= threshold)}
    text = " ".join(f"GPU {index} {words.format(value)}." for index, value in bad.items())
    # An exporter leaves the Xid out while there has been none.
    return Finding(text, tuple(bad)) if known or (signal == Signal.GPU_XID and vitals.gpus) else None


def find(signal: Signal, threshold: float, codes: Collection[int], vitals: Vitals) -> Finding | None:
    """None when there is no reading, which neither raises an incident nor clears one."""
    match signal:
        case Signal.BMC_CRITICAL | Signal.BMC_WARNING:
            level = Health.CRITICAL if signal == Signal.BMC_CRITICAL else Health.WARNING
            text = f"Its BMC says that its health is {level}. {' '.join(vitals.faults[:5])}".strip()
            return None if vitals.health == Health.UNKNOWN else Finding(text * (vitals.health == level))
        case Signal.BMC_LOG:
            return Finding(" ".join(vitals.logged[:3]))
        case Signal.BMC_SILENT:
            return Finding(vitals.bmc_error)
        case Signal.NODE_DOWN:
            return Finding(vitals.down and f"Slurm has it as down: {vitals.down}")
        case Signal.INLET_CELSIUS if vitals.celsius is None:
            return None
        case Signal.INLET_CELSIUS:
            return Finding(f"Its inlet is at {vitals.celsius:.0f} °C." * ((vitals.celsius or 0) >= threshold))
    return _of_gpus(signal, threshold, codes, vitals)


@dataclass(frozen=True, slots=True)
class Course:
    """How a signal has behaved. Times are seconds on one clock."""

    present: bool
    since: float  # when it last came or went
    appearances: int = 1

    def after(self, present: bool, now: float) -> "Course":
        if present == self.present:
            return self
        return replace(self, present=present, since=now, appearances=self.appearances + present)

    def is_real(self, lasting: float, now: float) -> bool:
        return self.present and (now - self.since >= lasting or self.appearances >= FLAPS)

    def is_over(self, quiet: float, now: float) -> bool:
        return not self.present and now - self.since >= quiet
