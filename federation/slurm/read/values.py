"""Numbers, words, times and exit codes, in every form that Slurm has printed them."""

import re
from datetime import UTC, datetime, tzinfo
from typing import Any

from federation.slurm import hostlist

# NO_VAL and INFINITE, in 32 and 64 bits. Dumped as signed numbers, they are negative instead.
_SENTINELS = frozenset({2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1})
_UNSET = frozenset(
    {"", "(null)", "n/a", "none", "unknown", "unlimited", "infinite", "invalid", "partition_limit"}
)
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)(?:\.\d+)?")
_COUNT = re.compile(r"(\d+(?:\.\d+)?)([KMGTP]?)")
UNITS = {"": 1, "K": 1024, "M": 1024**2, "G": 1024**3, "T": 1024**4, "P": 1024**5}


def number(value: Any) -> int | None:
    """A JSON number, plain or as `{set, infinite, number}`; None when unset or unlimited."""
    if isinstance(value, dict):
        if value.get("infinite") or not value["set"]:
            return None
        value = value["number"]
    if value is None or value < 0 or value in _SENTINELS:
        return None
    return int(value)


def count(text: str) -> int | None:
    """A printed count, which Slurm may shorten to `2K`; None when unset or unlimited."""
    if text.lower() in _UNSET:
        return None
    if len(text) > 40 or not (match := _COUNT.fullmatch(text)):
        raise ValueError(f"{text[:80]!r} is not a count")
    return round(float(match[1]) * UNITS[match[2]])


def string(value: Any) -> str:
    return "" if value is None else str(value)


def words(value: str | list[str] | None) -> tuple[str, ...]:
    """A list, or the comma-separated string that older releases print in its place."""
    if not value or value == "(null)":
        return ()
    return tuple(filter(None, value.split(",") if isinstance(value, str) else value))


def reason(value: str | None) -> str:
    return "" if value in (None, "None") else str(value)


def node_names(value: str | None) -> tuple[str, ...]:
    return hostlist.expand(value or "")


def moment(value: Any) -> datetime | None:
    """A JSON time, in which 0 means never."""
    epoch = number(value)
    return datetime.fromtimestamp(epoch, UTC) if epoch else None


def printed_moment(text: str, zone: tzinfo) -> datetime | None:
    """A time printed in epoch seconds, or in ISO form on the clock of `zone`."""
    if text.isdigit():
        return moment(int(text))
    if text.lower() in _UNSET:
        return None
    parsed = datetime.fromisoformat(text)
    return parsed.replace(tzinfo=parsed.tzinfo or zone).astimezone(UTC)


def seconds(text: str) -> int | None:
    """A duration printed as `[days-][hours:]minutes:seconds`; None when unset or unlimited."""
    if text.lower() in _UNSET:
        return None
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(f"{text!r} is not a duration")
    days, hours, mins, secs = map(int, match.groups("0"))
    return ((days * 24 + hours) * 60 + mins) * 60 + secs


def minutes(text: str) -> int | None:
    total = seconds(text)
    return None if total is None else -(-total // 60)


def exit_status(value: Any) -> tuple[int, int]:
    """The exit code and the signal."""
    if isinstance(value, str):
        code, _, signal = value.partition(":")
        return int(code or 0), int(signal or 0)
    if isinstance(value, dict) and "status" in value:
        killer = value.get("signal") or {}
        return number(value.get("return_code")) or 0, number(killer.get("id", killer.get("signal_id"))) or 0
    # Up to 23.02, the controller's JSON has the raw status from wait().
    status = number(value) or 0
    return (0, status & 0x7F) if status & 0x7F else (status >> 8 & 0xFF, 0)
