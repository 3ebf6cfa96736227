"""GPU time by tier and by day in UTC, sized for drawing as columns."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date
from decimal import Decimal

from django.db.models import F, QuerySet, Sum
from django.db.models.functions import TruncDate

from portal.pages.periods import DAY, Period, midnight
from tenants.models import Meter, UsageRow
from tenants.tiers import Tier


@dataclass(frozen=True, slots=True)
class Slice:
    tier: str
    seconds: Decimal
    percent: float  # of the tallest column


@dataclass(frozen=True, slots=True)
class Column:
    day: date
    slices: tuple[Slice, ...]

    @property
    def seconds(self) -> Decimal:
        return sum((part.seconds for part in self.slices), Decimal())


@dataclass(frozen=True, slots=True)
class Chart:
    period: Period
    columns: tuple[Column, ...]

    @property
    def seconds(self) -> Decimal:
        return sum((column.seconds for column in self.columns), Decimal())

    @property
    def peak(self) -> Decimal:
        return max(column.seconds for column in self.columns)

    @property
    def by_tier(self) -> list[tuple[str, Decimal]]:
        slices = [part for column in self.columns for part in column.slices]
        return [(tier, sum((p.seconds for p in slices if p.tier == tier), Decimal())) for tier in Tier]


def _by_day(rows: QuerySet[UsageRow], period: Period) -> dict[date, dict[str, Decimal]]:
    """The database adds up the rows that lie within a day. The few that cross midnight are cut here."""
    days: dict[date, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    touching = rows.filter(meter=Meter.GPU_SECONDS, end__gte=period.start, start__lt=period.end).order_by()
    dated = touching.annotate(day=TruncDate("start", tzinfo=UTC), last_day=TruncDate("end", tzinfo=UTC))
    for day, tier, total in (
        dated.filter(day=F("last_day")).values_list("day", "tier").annotate(Sum("quantity"))
    ):
        days[day][tier] += total
    crossing = dated.exclude(day=F("last_day")).values_list("tier", "start", "end", "quantity")
    for tier, start, end, quantity in crossing:
        day = max(start.date(), period.first)
        while day <= min(end.date(), period.last):
            inside = min(end, midnight(day + DAY)) - max(start, midnight(day))
            days[day][tier] += (
                quantity * Decimal(inside.total_seconds()) / Decimal((end - start).total_seconds())
            )
            day += DAY
    return days


def daily_chart(rows: QuerySet[UsageRow], period: Period) -> Chart:
    days = _by_day(rows, period)
    peak = max((sum(tiers.values()) for tiers in days.values()), default=0) or 1
    columns = []
    for day in (period.first + number * DAY for number in range(period.length)):
        used = ((tier, days[day][tier]) for tier in (*Tier, "") if days[day][tier])
        slices = (
            Slice(tier, seconds, max(0, round(float(100 * seconds / peak), 1))) for tier, seconds in used
        )
        columns.append(Column(day, tuple(slices)))
    return Chart(period, tuple(columns))
