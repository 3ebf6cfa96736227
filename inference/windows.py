"""Budgets' windows: UTC days, and weeks from Monday. Each has a number, so a clock alone opens the next."""

from datetime import UTC, datetime
from enum import StrEnum

DAY = 86400
MILLI = 1000  # counters hold thousandths of a unit, so that cost factors need no rounding
MOST_UNITS = 10**12  # in thousandths, this is still exact in Redis's Lua


def week_of(day: int) -> int:
    return (day + 3) // 7  # day 0 was a Thursday


class Per(StrEnum):
    DAY = "day"
    WEEK = "week"

    def number(self, seconds: float) -> int:
        day = int(seconds // DAY)
        return day if self is Per.DAY else week_of(day)

    def opens(self, number: int) -> int:
        return DAY * (number if self is Per.DAY else 7 * number - 3)

    def around(self, moment: datetime) -> tuple[datetime, datetime]:
        number = self.number(moment.timestamp())
        starts, ends = (datetime.fromtimestamp(self.opens(n), UTC) for n in (number, number + 1))
        return starts, ends
