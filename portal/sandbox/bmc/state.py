"""What a node's hardware remembers. It is a file, which the emulator and `sandbox fault` both change."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from portal.sandbox.files import make_folder, write_file

FAULTS = ("critical", "persistent", "warning", "hot", "xid", "ecc", "missing-gpu", "idle", "silent")
ENDED_BY_A_BOOT = ("critical", "xid", "ecc", "missing-gpu")
OF_A_GPU = ("hot", "xid", "ecc", "missing-gpu", "idle")
FELL_OFF_THE_BUS = 79
LOGGED = {
    "critical": ("Critical", "CPU1 has had an uncorrectable machine check."),
    "persistent": ("Critical", "PSU1 has failed."),
    "warning": ("Warning", "Fan1 is slower than it should be."),
}
MOST_ENTRIES = 20


@dataclass
class Hardware:
    on: bool = True
    cycles: int = 0  # how often it has booted again
    faults: list[dict[str, Any]] = field(default_factory=list)
    cap_watts: int | None = None
    boot: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    log: list[dict[str, Any]] = field(default_factory=list)

    def fault(self, kind: str, gpu: int | None = None) -> dict[str, Any] | None:
        return next((f for f in self.faults if f["kind"] == kind and f["gpu"] == gpu), None)

    def inject(self, kind: str, gpu: int | None, code: int | None) -> None:
        if kind in ("xid", "ecc", "missing-gpu"):
            gpu = gpu or 0
        self.faults = [fault for fault in self.faults if fault != self.fault(kind, gpu)]
        self.faults.append({"kind": kind, "gpu": gpu})
        if kind == "xid":
            self.faults[-1]["code"] = code or FELL_OFF_THE_BUS
        if kind in LOGGED:
            self.note(*LOGGED[kind])

    def note(self, severity: str, message: str) -> None:
        number = self.log[-1]["number"] + 1 if self.log else 1
        at = datetime.now(UTC).isoformat(timespec="seconds")
        entry = {"number": number, "at": at, "severity": severity, "message": message}
        self.log = [*self.log, entry][-MOST_ENTRIES:]

    def lose_power(self) -> None:
        if self.on:
            self.on = False
            self.note("OK", "The system was powered off.")

    def booted(self) -> None:
        self.on, self.cycles = True, self.cycles + 1
        self.faults = [fault for fault in self.faults if fault["kind"] not in ENDED_BY_A_BOOT]
        if self.boot.get("BootSourceOverrideEnabled") == "Once":
            self.boot = {}
        self.note("OK", "The system was powered on.")


class Memory:
    def __init__(self, cluster_folder: Path, node: str) -> None:
        self.path = cluster_folder / "hardware" / f"{node}.json"

    def read(self) -> Hardware:
        try:
            return Hardware(**json.loads(self.path.read_text()))
        except FileNotFoundError:
            return Hardware()

    @contextmanager
    def changed(self) -> Iterator[Hardware]:
        with (make_folder(self.path.parent) / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            hardware = self.read()
            yield hardware
            write_file(self.path, json.dumps(asdict(hardware)))
