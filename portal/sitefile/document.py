"""Reading the sections of a site file."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tenants.document import LineError, Value, read_document

__all__ = ["Fields", "LineError", "Readers", "Value", "listed", "read_document", "read_given", "text_of"]

Fields = Mapping[str, Value]
Readers = Mapping[str, Callable[[Value], object]]


def read_given(fields: Fields, readers: Readers) -> dict[str, Any]:
    return {name: read(fields[name]) for name, read in readers.items() if name in fields}


def text_of(fields: Fields, name: str) -> str | None:
    return fields[name].text() if name in fields else None


def listed(fields: Fields, section: str, key: str) -> Iterator[Value]:
    """The items of a list, each of which may be named only once."""
    lines: dict[str, int] = {}
    for item in fields[section].items() if section in fields else ():
        if name := item.entries().get(key):
            name.only_once(name.text(), lines)
        yield item
