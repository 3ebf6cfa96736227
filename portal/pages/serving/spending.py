"""Tokens by day, model and project. From the hourly sums, since the ledger has two rows for each request."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date
from decimal import Decimal
from typing import Self

from django.db.models import QuerySet, Sum
from django.db.models.functions import TruncDate

from inference.models import Spending
from inference.windows import MILLI
from portal.pages.periods import DAY, Period
from tenants.access import Actor
from tenants.ledger import visible_usage

COLOURS = 5  # the models after these share one
SUMS = [Sum(name) for name in ("calls", "input_tokens", "output_tokens", "milliunits")]


@dataclass(frozen=True, slots=True)
class Tally:
    calls: int = 0
    input: int = 0
    output: int = 0
    milliunits: int = 0

    def __add__(self, other: Self) -> "Tally":
        return Tally(
            self.calls + other.calls,
            self.input + other.input,
            self.output + other.output,
            self.milliunits + other.milliunits,
        )

    @property
    def tokens(self) -> int:
        return self.input + self.output

    @property
    def units(self) -> Decimal:
        return Decimal(self.milliunits) / MILLI


@dataclass(frozen=True, slots=True)
class Line:
    name: str
    tally: Tally
    colour: int = 0  # from 1; 0 is the rest's


@dataclass(frozen=True, slots=True)
class TokenColumn:
    day: date
    tally: Tally
    slices: tuple[tuple[int, float], ...]  # a colour, and its percentage of the tallest column


@dataclass(frozen=True, slots=True)
class TokenUse:
    period: Period
    total: Tally
    models: list[Line]
    days: dict[date, dict[int, Tally]]  # by colour

    @property
    def peak(self) -> int:
        return max((sum(part.tokens for part in parts.values()) for parts in self.days.values()), default=0)

    @property
    def columns(self) -> list[TokenColumn]:
        columns, peak = [], self.peak
        for day in (self.period.first + number * DAY for number in range(self.period.length)):
            parts = self.days.get(day, {})
            used = sorted((c for c in parts if parts[c].tokens > 0), key=lambda c: c or COLOURS + 1)
            slices = tuple((colour, round(100 * parts[colour].tokens / peak, 1)) for colour in used)
            columns.append(TokenColumn(day, sum(parts.values(), Tally()), slices))
        return columns


def visible_spending(actor: Actor) -> QuerySet[Spending]:
    """The same projects as in `visible_usage`."""
    if actor.can("view_billing", actor.member_of):
        return Spending.objects.all()
    return Spending.objects.filter(project__in=actor.projects())


def _during(rows: QuerySet[Spending], period: Period) -> QuerySet[Spending]:
    return rows.filter(hour__gte=period.start, hour__lt=period.end)


def _largest_first(tallies: dict[str, Tally]) -> list[tuple[str, Tally]]:
    return sorted(tallies.items(), key=lambda item: (-item[1].tokens, item[0]))


def _cells(rows: QuerySet[Spending], period: Period) -> Iterator[tuple[date, str, Tally]]:
    """Outside UTC the hours are dated here, since PostgreSQL may not know a browser's name for a zone."""
    in_utc = period.zone is UTC
    by = TruncDate("hour", tzinfo=UTC) if in_utc else "hour"
    for when, model, *figures in _during(rows, period).values_list(by, "endpoint__name").annotate(*SUMS):
        yield when if in_utc else when.astimezone(period.zone).date(), model, Tally(*map(int, figures))


def token_use(rows: QuerySet[Spending], period: Period) -> TokenUse:
    cells = list(_cells(rows, period))
    by_model: dict[str, Tally] = defaultdict(Tally)
    for _, model, tally in cells:
        by_model[model] += tally
    models = [
        Line(name, tally, rank if rank <= COLOURS else 0)
        for rank, (name, tally) in enumerate(_largest_first(by_model), 1)
    ]
    colours = {line.name: line.colour for line in models}
    days: dict[date, dict[int, Tally]] = defaultdict(lambda: defaultdict(Tally))
    for day, model, tally in cells:
        days[day][colours[model]] += tally
    return TokenUse(period, sum(by_model.values(), Tally()), models, dict(days))


def by_project(rows: QuerySet[Spending], period: Period) -> list[Line]:
    sums = _during(rows, period).values_list("project__slug").annotate(*SUMS)
    tallies = {slug: Tally(*map(int, figures)) for slug, *figures in sums}
    return [Line(slug, tally) for slug, tally in _largest_first(tallies)]


def tally_of(rows: QuerySet[Spending]) -> Tally:
    return Tally(*(int(total or 0) for total in rows.aggregate(*SUMS).values()))


def estimated_tokens(actor: Actor, period: Period) -> dict[str, int]:
    """By model. Such rows are few, and have an index of their own."""
    rows = visible_usage(actor).filter(estimated=True, end__gte=period.start, end__lt=period.end).order_by()
    return {model: int(tokens) for model, tokens in rows.values_list("model").annotate(Sum("quantity"))}
