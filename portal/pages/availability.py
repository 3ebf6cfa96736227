"""What can be booked on each day. Others' bookings are in these values only as fewer GPUs."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta

from django.utils import timezone

from portal.pages.periods import DAY, Period, midnight
from scheduling.actions.planning import FURTHEST
from scheduling.models import Maintenance
from scheduling.placement.snapshot import Pool
from scheduling.reading.diary import Diary
from tenants.models import Project

WEEK = timedelta(weeks=1)


@dataclass(frozen=True, slots=True)
class Day:
    day: date
    gpus: int  # free for all of the day, or for what is left of it
    percent: int  # of the row's GPUs
    booked: bool  # by one of the viewer's projects
    maintenance: tuple[str, ...]  # the reasons


@dataclass(frozen=True, slots=True)
class Row:
    cluster: str
    gpu_model: str
    gpus: int
    online: bool
    days: tuple[Day, ...]


@dataclass(frozen=True, slots=True)
class Calendar:
    today: date
    week: Period
    rows: tuple[Row, ...]
    maintenance: tuple[tuple[str, Maintenance], ...]  # each with its cluster

    @property
    def last_day(self) -> date:
        """On which a booking can start."""
        return self.today + FURTHEST

    @property
    def earlier(self) -> date | None:
        return max(self.today, self.week.first - WEEK) if self.week.first > self.today else None

    @property
    def later(self) -> date | None:
        return self.week.first + WEEK if self.week.last < self.last_day else None


def _repairs(diary: Diary, pool: Pool, week: Period) -> list[Maintenance]:
    names = {node.name for node in pool.nodes}
    return [
        window
        for window in diary.fleet.maintenance
        if diary.fleet.names.get(window.cluster_id) == pool.place.cluster and names.intersection(window.nodes)
        if window.starts < week.end and week.start < window.ends
    ]


def _row(diary: Diary, pool: Pool, week: Period, own: Collection[int]) -> Row:
    fleet, (cluster, model, _) = diary.fleet, pool.place
    whole, repairs = sum(node.gpus for node in diary.sellable(pool)), _repairs(diary, pool, week)
    ours = [
        row
        for row in fleet.reservations.values()
        if row.project_id in own and (fleet.names.get(row.cluster_id), row.gpu_model) == (cluster, model)
    ]
    days = []
    for day in (week.first + number * DAY for number in range(week.length)):
        starts, ends = max(fleet.now, midnight(day, week.zone)), midnight(day + DAY, week.zone)
        gpus = sum(node.gpus for node in diary.bookable(pool, starts, ends))
        booked = any(row.starts < ends and starts < row.ends for row in ours)
        reasons = tuple(row.reason for row in repairs if row.starts < ends and starts < row.ends)
        days.append(Day(day, gpus, round(100 * gpus / whole), booked, reasons))
    return Row(cluster, model, whole, pool.online, tuple(days))


def calendar_for(diary: Diary, project: Project, first: date | None, own: Collection[int]) -> Calendar:
    """A week from `first`, or the nearest that can be booked. `own` has the viewer's projects."""
    today = timezone.localdate(diary.fleet.now)
    first = max(today, min(first or today, today + FURTHEST - WEEK + DAY))
    week = Period(first, first + WEEK - DAY, timezone.get_current_timezone())
    pools = [pool for pool in diary.pools_for(project) if any(node.gpus for node in diary.sellable(pool))]
    pools.sort(key=lambda pool: pool.place)
    repairs = {(pool.place.cluster, window) for pool in pools for window in _repairs(diary, pool, week)}
    return Calendar(
        today,
        week,
        tuple(_row(diary, pool, week, own) for pool in pools),
        tuple(sorted(repairs, key=lambda repair: (repair[1].starts, repair[1].pk))),
    )
