"""Half-open periods, and the calendar months that are billed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from fractions import Fraction
from itertools import pairwise

MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True, slots=True, order=True)
class Period:
    """From `start` up to `end`. Both are kept in UTC, where subtracting gives the time that passed."""

    start: datetime
    end: datetime

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", self.start.astimezone(UTC))
        object.__setattr__(self, "end", self.end.astimezone(UTC))

    def __contains__(self, moment: datetime) -> bool:
        return self.start <= moment < self.end

    @property
    def seconds(self) -> Fraction:
        return Fraction((self.end - self.start) // MICROSECOND, 1_000_000)

    def overlap(self, other: "Period") -> "Period | None":
        start, end = max(self.start, other.start), min(self.end, other.end)
        return Period(start, end) if start < end else None

    def cut_at(self, moments: Iterable[datetime]) -> list["Period"]:
        inside = sorted({moment.astimezone(UTC) for moment in moments if self.start < moment < self.end})
        return [Period(start, end) for start, end in pairwise([self.start, *inside, self.end])]


def read_month(text: str) -> date:
    """A month is known by its first day."""
    if not (found := re.fullmatch(r"([2-8][0-9]{3})-(0[1-9]|1[0-2])", text.strip())):
        raise ValueError(f"{text[:20]!r} is not a month. Write it like 2026-03.")
    return date(int(found[1]), int(found[2]), 1)


def month_of(moment: datetime, zone: tzinfo) -> date:
    return moment.astimezone(zone).date().replace(day=1)


def next_month(month: date) -> date:
    return (month + timedelta(days=31)).replace(day=1)


def previous_month(month: date) -> date:
    return (month - timedelta(days=1)).replace(day=1)


def midnight(day: date, zone: tzinfo) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=zone).astimezone(UTC)


def period_of(month: date, zone: tzinfo) -> Period:
    return Period(midnight(month, zone), midnight(next_month(month), zone))


def months_in(period: Period, zone: tzinfo) -> Iterator[date]:
    month = month_of(period.start, zone)
    while midnight(month, zone) < period.end:
        yield month
        month = next_month(month)
