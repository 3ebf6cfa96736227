"""Each project's caps, and what it has spent against them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.db.models import Sum

from inference.counters import live_spending
from inference.models import BudgetOverride, Spending, TokenBudget
from inference.windows import MILLI, Per
from tenants.models import Project


@dataclass(frozen=True, slots=True, kw_only=True)
class Window:
    per: Per
    starts: datetime
    ends: datetime
    spent: Decimal
    budget: int | None  # as it was when the window opened
    next_budget: int | None
    override: BudgetOverride | None

    @property
    def cap(self) -> int | None:
        return self.override.units if self.override else self.budget

    @property
    def left(self) -> Decimal | None:
        return None if self.cap is None else max(Decimal(0), self.cap - self.spent)


def booked_spending(per: Per, now: datetime, **which: object) -> dict[int, int]:
    """Thousandths of a unit by project, as far as the ledger has them."""
    starts, ends = per.around(now)
    hours = Spending.objects.filter(hour__gte=starts, hour__lt=ends, **which)
    return {pk: int(total) for pk, total in hours.values_list("project").annotate(Sum("milliunits"))}


def _windows(ids: Collection[int], per: Per, now: datetime) -> dict[int, Window]:
    starts, ends = per.around(now)
    booked, live = booked_spending(per, now, project__in=ids), live_spending(per, now.timestamp())
    overrides = {
        row.project_id: row for row in BudgetOverride.objects.filter(project__in=ids, per=per, starts=starts)
    }
    current: dict[int, int | None] = defaultdict(lambda: None)
    latest = current.copy()
    for row in TokenBudget.objects.filter(project__in=ids, per=per):
        latest[row.project_id] = row.units
        if row.starts <= starts:
            current[row.project_id] = row.units
    return {
        pk: Window(
            per=per,
            starts=starts,
            ends=ends,
            spent=Decimal(max(booked.get(pk, 0), live.get(pk, 0))) / MILLI,
            budget=current[pk],
            next_budget=latest[pk],
            override=overrides.get(pk),
        )
        for pk in ids
    }


def windows_of(projects: Collection[Project], now: datetime) -> dict[int, tuple[Window, Window]]:
    """The day's and the week's, by project."""
    ids = [project.pk for project in projects]
    days, weeks = _windows(ids, Per.DAY, now), _windows(ids, Per.WEEK, now)
    return {pk: (days[pk], weeks[pk]) for pk in ids}
