"""What either kind of file says, before it is checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Entry:
    """A host, a range of hosts or a switch."""

    where: str  # "Row 7" or "Line 7"
    texts: Mapping[str, str]  # by field, without the empty ones
    places: Mapping[str, str] = field(default_factory=dict)  # of the fields that have a line of their own

    def place_of(self, name: str) -> str:
        return self.places.get(name, self.where)


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    settings: Mapping[str, Any]  # fields of Inventory, already checked
    hosts: tuple[Entry, ...]
    switches: tuple[Entry, ...]
    notes: tuple[str, ...] = ()
