"""Figures as the tools write them."""

import re
from collections.abc import Iterable

_FIGURE = re.compile(r"\s*(\d{1,20}(?:\.\d*)?(?:[eE][+-]?\d{1,2})?)\s*(?:%|W|C|MiB|MB)?\s*", re.ASCII)
# DCGM marks a blank with a number near the top of its type, of which this is the least.
BLANK = 0x7FFFFFF0
MOST_GPUS = 128
MOST_CELSIUS = 200
MOST_WATTS = 10_000


class NoReading(Exception):
    """Why a node's GPUs can't be read, for staff. It quotes no body, which could be anything."""


def figure(text: object, most: float = BLANK - 1) -> float | None:
    """Without its unit. `N/A`, `[Not Supported]`, `NaN` and what can't be true are unknown."""
    found = _FIGURE.fullmatch(str(text))
    return value if found and (value := float(found[1])) <= most else None


def first(texts: Iterable[object], most: float = BLANK - 1) -> float | None:
    """Of the names that one figure has had."""
    return next((value for text in texts if (value := figure(text, most)) is not None), None)


def count(*texts: object) -> int | None:
    """The sum of those that are known."""
    known = [value for text in texts if (value := figure(text)) is not None]
    return int(sum(known)) if known else None


def name(text: object) -> str:
    cleaned = "".join(filter(str.isprintable, str(text or "")[:100])).strip()
    return "" if cleaned.strip("[]") == "N/A" else cleaned
