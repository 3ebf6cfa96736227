"""The time zones that someone may choose."""

from functools import cache
from zoneinfo import ZoneInfo, available_timezones


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime", "Factory"})


def zone_named(name: str) -> ZoneInfo | None:
    """The name may come from anyone, and ZoneInfo would take it for a path."""
    return ZoneInfo(name) if name in zone_names() else None
