"""The file in which a runner tells the site worker where it listens and how far it has got."""

import json
import os
import re
from typing import NamedTuple, Optional, Tuple

FILE = "replica.json"
FETCHING, CONVERTING, WAITING, STARTING = "fetching", "converting", "waiting", "starting"
READY, DRAINING, FAILED = "ready", "draining", "failed"
PHASES = (FETCHING, CONVERTING, WAITING, STARTING, READY, DRAINING, FAILED)
MOST_BYTES = 64 * 1024
MOST_ENTRIES = 300
LONGEST_DETAIL = 500
ENTRY_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,119}")


class Status(NamedTuple):
    port: int
    phase: str
    detail: str = ""
    cache: Optional[Tuple[Tuple[str, int], ...]] = None


def tidy(detail: str) -> str:
    """One line of limited length, with nothing in it that a terminal or a database would choke on."""
    return " ".join("".join(c if c.isprintable() else " " for c in detail).split())[:LONGEST_DETAIL]


def encode(status: Status) -> bytes:
    cache = status.cache and status.cache[:MOST_ENTRIES]
    return json.dumps(status._replace(detail=tidy(status.detail), cache=cache)._asdict()).encode()


def write(path: str, status: Status) -> None:
    with open(path + ".new", "wb") as file:
        file.write(encode(status))
    os.replace(path + ".new", path)


def read(data: bytes) -> Optional[Status]:
    """None for anything malformed: a tenant can write this file."""
    try:
        values = json.loads(data[:MOST_BYTES].decode())
        port, phase, detail, cache = (values[name] for name in Status._fields)
        entries = None if cache is None else tuple((name, size) for name, size in cache)
        sound = (
            _is_within(port, 1, 65535)
            and phase in PHASES
            and isinstance(detail, str)
            and len(entries or ()) <= MOST_ENTRIES
            and all(ENTRY_NAME.fullmatch(name) and _is_within(size, 0, 2**50) for name, size in entries or ())
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return Status(port, phase, tidy(detail), entries) if sound else None


def _is_within(value: object, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


def amount(size: float) -> str:
    """Bytes, as people read them."""
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
