"""Runs of whole days in UTC, as people pick them: both ends are included."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Self

DAY = timedelta(days=1)


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


@dataclass(frozen=True, slots=True)
class Period:
    first: date
    last: date

    @classmethod
    def month_of(cls, day: date) -> Self:
        first = day.replace(day=1)
        return cls(first, (first + 32 * DAY).replace(day=1) - DAY)

    @classmethod
    def ending(cls, last: date, days: int) -> Self:
        return cls(last - (days - 1) * DAY, last)

    @property
    def start(self) -> datetime:
        return midnight(self.first)

    @property
    def end(self) -> datetime:
        return midnight(self.last + DAY)

    @property
    def length(self) -> int:
        return (self.last - self.first).days + 1


def usual_periods(today: date) -> dict[str, Period]:
    this_month = Period.month_of(today)
    return {
        "This month": this_month,
        "Last month": Period.month_of(this_month.first - DAY),
        "7 days": Period.ending(today, 7),
        "90 days": Period.ending(today, 90),
    }
