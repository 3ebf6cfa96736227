"""Numbers and times in a table's cells. Each reader raises ValueError with what the value must be."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from federation.slurm.read import values

LARGEST = 1e11  # seconds since 1970 stay below this, and milliseconds don't
_PLAIN = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' ])\d{3}(\1\d{3})*(?!\1)(?:[.,](\d+))?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})[/.](\d\d)[/.](\d\d)")


def is_unset(text: str) -> bool:
    return text.lower() in ("", "-", "n/a", "na", "nan", "null", "none", "unknown")


def number(text: str, wanted: str = "a number that isn't negative") -> float:
    if not _PLAIN.fullmatch(text):
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            raise ValueError(f"written without a comma: {either}")
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        if not _PLAIN.fullmatch(text := text.replace(",", ".")):
            raise ValueError(wanted)
    if float(text) >= LARGEST:
        raise ValueError(f"below {LARGEST:,.0f}")
    return float(text)


def count(text: str) -> int:
    if not (found := number(text, "a whole number, such as 8")).is_integer():
        raise ValueError("a whole number, such as 8")
    return int(found)


def duration(text: str, unit: int = 1) -> float:
    """In seconds. A bare number counts `unit` seconds each."""
    if ":" in text:
        with suppress(ValueError):
            return values.seconds(text) or 0
    return unit * number(text, "a length of time, such as 90 or 1-02:30:00")


def is_date(text: str) -> bool:
    return bool(re.match(r"\d{4}([-/.])\d\d\1\d\d", text))


def moment(text: str) -> float:
    """In seconds. A time with no zone is read as UTC."""
    if is_date(text):
        with suppress(ValueError):
            at = datetime.fromisoformat(_YEAR_FIRST.sub(r"\1-\2-\3", text).removesuffix(" UTC"))
            return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
    return number(text, "seconds, or a time with the year first, such as 2026-03-01T12:00:00")
