"""Runs of whole days, as people pick them: both ends are included. Those that are billed are in UTC."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Self

from django.utils.translation import gettext

DAY = timedelta(days=1)


def midnight(day: date, zone: tzinfo = UTC) -> datetime:
    """When the day begins, even where clocks skip midnight."""
    return datetime.combine(day, time(), zone).astimezone(UTC)


@dataclass(frozen=True, slots=True)
class Period:
    first: date
    last: date
    zone: tzinfo = UTC

    @classmethod
    def month_of(cls, day: date) -> Self:
        first = day.replace(day=1)
        return cls(first, (first + 32 * DAY).replace(day=1) - DAY)

    @classmethod
    def ending(cls, last: date, days: int, zone: tzinfo = UTC) -> Self:
        return cls(last - (days - 1) * DAY, last, zone)

    @property
    def start(self) -> datetime:
        return midnight(self.first, self.zone)

    @property
    def end(self) -> datetime:
        return midnight(self.last + DAY, self.zone)

    @property
    def length(self) -> int:
        return (self.last - self.first).days + 1


def usual_periods(today: date) -> dict[str, Period]:
    this_month = Period.month_of(today)
    return {
        gettext("This month"): this_month,
        gettext("Last month"): Period.month_of(this_month.first - DAY),
        gettext("7 days"): Period.ending(today, 7),
        gettext("90 days"): Period.ending(today, 90),
    }
