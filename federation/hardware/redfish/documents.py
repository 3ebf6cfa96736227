"""Reading a BMC's JSON, in which anything may be missing, null or of another type."""

from collections.abc import Iterable
from typing import Any

from federation.hardware.records import Health, Power

Document = dict[str, Any]

HEALTHS = {"ok": Health.OK, "warning": Health.WARNING, "critical": Health.CRITICAL}
WORST_FIRST = (Health.CRITICAL, Health.WARNING, Health.OK)
UNWELL = (Health.CRITICAL, Health.WARNING)
POWERS = {"On": Power.ON, "Paused": Power.ON, "Off": Power.OFF}
POWERS |= {"PoweringOn": Power.CHANGING, "PoweringOff": Power.CHANGING}


def at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def part(value: object, *keys: str) -> Document:
    return found if isinstance(found := at(value, *keys), dict) else {}


def parts(value: object, *keys: str) -> list[Document]:
    found = at(value, *keys)
    return [item for item in (found if isinstance(found, list) else [found]) if isinstance(item, dict)]


def text(value: object, *keys: str, most: int = 200) -> str:
    """One printable line."""
    if not isinstance(found := at(value, *keys), str):
        return ""
    line = found[:most]
    return (line if line.isprintable() else "".join(c if c.isprintable() else " " for c in line)).strip()


def number(value: object, *keys: str) -> float | None:
    found = at(value, *keys)
    if isinstance(found, bool) or not isinstance(found, int | float):
        return None
    return float(found) if abs(found) < 1e9 else None  # which also drops NaN


def link(value: object, *keys: str) -> str:
    return text(value, *keys, "@odata.id", most=1000).rstrip("/")


def links(value: object, *keys: str) -> list[str]:
    return [found for item in parts(value, *keys) if (found := link(item))]


def name_of(document: Document) -> str:
    return text(document, "Name") or text(document, "FanName") or text(document, "Id") or "A part"


def is_absent(document: Document) -> bool:
    return text(document, "Status", "State") == "Absent"


def severity(value: object, *keys: str) -> Health:
    return HEALTHS.get(text(value, *keys).lower(), Health.UNKNOWN)


def worst(healths: Iterable[Health]) -> Health:
    found = set(healths)
    return next((health for health in WORST_FIRST if health in found), Health.UNKNOWN)


def health_of(document: Document) -> Health:
    if is_absent(document):
        return Health.UNKNOWN
    return worst(severity(document, "Status", key) for key in ("Health", "HealthRollup"))


def power_of(system: Document) -> Power:
    return POWERS.get(text(system, "PowerState"), Power.UNKNOWN)
