from collections.abc import Iterable
from dataclasses import dataclass

from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from inference.reading.budgets import Window, windows_of
from portal.pages.asking import asking_for
from portal.pages.door import PageRequest, page
from portal.pages.listing import Filter, Sort, listing
from scheduling.actions.quotas import WARN_AT
from tenants.models import Project

LEVELS = Filter(
    "level",
    _("Level"),
    _("Any level"),
    [("low", _("Running low")), ("capped", _("With a cap"))],
    lambda level: lambda budget: budget.capped if level == "capped" else budget.fullest.level,
)
SORTS = (Sort("project", _("Project"), "project__name"), Sort("spent", _("Part spent"), "percent"))


@dataclass(frozen=True, slots=True)
class BudgetGauge:
    window: Window

    @property
    def percent(self) -> int:
        cap = self.window.cap
        return 0 if cap is None else min(100, int(100 * self.window.spent / cap)) if cap else 100

    @property
    def level(self) -> str:
        return "full" if self.percent == 100 else "high" if self.percent >= min(WARN_AT) else ""

    @property
    def changes(self) -> bool:
        return self.window.next_budget != self.window.cap


@dataclass(frozen=True, slots=True)
class Budget:
    project: Project
    gauges: tuple[BudgetGauge, ...]

    @property
    def matters(self) -> bool:
        """It has a cap or will have one, or has spent something."""
        return any(g.window.cap is not None or g.changes or g.window.spent for g in self.gauges)

    @property
    def capped(self) -> bool:
        return any(gauge.window.cap is not None for gauge in self.gauges)

    @property
    def fullest(self) -> BudgetGauge:
        """Of two that are used up, the week is the one to wait for."""
        return max(reversed(self.gauges), key=lambda gauge: gauge.percent)

    @property
    def percent(self) -> int:
        return self.fullest.percent


def budgets_of(projects: Iterable[Project]) -> list[Budget]:
    projects = list(projects)
    windows = windows_of(projects, timezone.now())
    return [Budget(project, tuple(map(BudgetGauge, windows[project.pk]))) for project in projects]


def running_low(budgets: Iterable[Budget]) -> list[Budget]:
    return sorted((budget for budget in budgets if budget.fullest.level), key=lambda budget: -budget.percent)


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    budgets = sorted(budgets_of(request.actor.projects().order_by("name")), key=lambda b: not b.matters)
    shown = listing(
        request, budgets, search=["project__name", "project__slug"], filters=[LEVELS], sorts=SORTS, size=10
    )
    context = {"page": shown, "may_ask": asking_for(request.actor)}
    return render(request, f"pages/budgets/{'list' if request.htmx else 'index'}.html", context)
