"""What any BMC can be asked, what it answers, and how it fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from federation.hardware.records import Health, Power

BOOT_DEVICES = {
    "pxe": "Pxe",
    "disk": "Hdd",
    "cd": "Cd",
    "usb": "Usb",
    "http": "UefiHttp",
    "setup": "BiosSetup",
}


class BmcError(Exception):
    """Nothing was changed, and another try may work. The text is fit to show: it holds no secret."""


class Declined(BmcError):
    """Nothing was changed, and another try would end the same way."""


class Unsure(BmcError):
    """A change was sent, and may or may not have been made."""


class Switch(StrEnum):
    ON = "on"
    OFF = "off"
    SHUT_DOWN = "shut_down"
    RESET = "reset"


@dataclass(frozen=True, slots=True)
class Sensor:
    name: str
    kind: str  # temperature, fan or power
    value: float | None
    unit: str
    health: Health = Health.UNKNOWN


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    name: str
    model: str
    uuid: str
    health: Health
    watts: float | None
    celsius: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class LogEntry:
    key: str
    at: datetime | None
    severity: Health
    text: str
    after: datetime | None = None  # by our clock, a time at which the log didn't have it yet


@dataclass(frozen=True, slots=True, kw_only=True)
class Inventory:
    manufacturer: str = ""
    model: str = ""
    serial: str = ""
    cpu_model: str = ""
    cpus: int | None = None
    memory_gib: float | None = None
    firmware: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    power: Power = Power.UNKNOWN
    health: Health = Health.UNKNOWN
    faults: tuple[str, ...] = ()
    watts: float | None = None
    celsius: float | None = None  # at the inlet
    cap_watts: int | None = None
    sensors: tuple[Sensor, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    log: tuple[LogEntry, ...] = ()
    inventory: Inventory | None = None
    emulated: bool = False


class Bmc(Protocol):
    """Each call ends in bounded time, and sends a change once at most. A command may run beside a poll."""

    def read(self) -> Reading: ...
    def power(self) -> Power: ...
    def switch(self, how: Switch) -> None: ...
    def cap(self, watts: int | None) -> None: ...
    def boot_from(self, device: str) -> None: ...
    def insert(self, image: str) -> None: ...
    def eject(self) -> None: ...
    def listen(self, stir: Callable[[], None]) -> None:
        """If it offers events, call `stir` from another thread on each. Call again after each poll."""

    def close(self) -> None: ...
