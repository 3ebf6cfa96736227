from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from django.db.models import Min, Q, QuerySet, Sum
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from portal.pages.charts import daily_chart
from portal.pages.door import PageRequest, page
from portal.pages.listing import Filter, Listing, Sort, listing
from portal.pages.periods import Period, usual_periods
from portal.pages.serving.spending import by_project, estimated_tokens, token_use, visible_spending
from portal.pages.usage_export import PeriodForm, export_choices
from portal.pages.workloads import TIERS
from scheduling.actions.energy import EMULATED_SOURCE
from tenants.errors import Refused
from tenants.ledger import totals_between, usage_by_source, visible_usage, within
from tenants.models import Meter, UsageRow
from tenants.models.usage import OF_JOBS

MOST_DAYS_CHARTED = 190
DIMENSIONS = {"project": _("By project"), "tier": _("By tier"), "gpu_model": _("By GPU model")}
HELD = (Meter.BOOKED_GPU_SECONDS, Meter.STORAGE_GB_HOURS, Meter.GPU_WATT_HOURS)  # they belong to no run
# Of runs, each of which is several rows of the ledger.
SORTS = (
    Sort("project", _("Project"), Min("project")),
    Sort("person", _("Person"), Min("user")),
    Sort("tier", _("Tier"), Min("tier")),
    Sort("cluster", _("Where"), Min("cluster")),
    Sort("start", _("Start"), "began", descending=True),
    Sort("used", _("Used"), Sum("quantity", filter=Q(meter=Meter.GPU_SECONDS), default=0), descending=True),
)


@dataclass(frozen=True, slots=True)
class Share:
    name: str
    seconds: Decimal
    percent: int


def _shares(totals: dict[tuple[str, ...], Decimal], position: int) -> list[Share]:
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for (meter, *key), seconds in totals.items():
        if meter == Meter.GPU_SECONDS:
            sums[key[position]] += seconds
    whole = sum(sums.values()) or 1
    shares = (Share(name, seconds, round(100 * seconds / whole)) for name, seconds in sums.items() if seconds)
    return sorted(shares, key=lambda share: -share.seconds)


def _runs(rows: QuerySet[UsageRow], period: Period) -> QuerySet:
    """Only their sources, so that only one page of them has to be added up."""
    touching = rows.filter(Q(end__gt=period.start) | Q(start__gte=period.start), start__lt=period.end)
    runs = touching.exclude(meter__in=HELD).values("source")
    return runs.annotate(began=Min("start")).order_by("-began", "source")


def _page_of_runs(request: PageRequest, runs: QuerySet, projects: set[str]) -> Listing:
    choices = [(slug, slug) for slug in sorted(projects)]
    return listing(
        request,
        runs,
        search=["workload", "user", "project", "cluster"],
        filters=[Filter("project", gettext("Project"), gettext("Any project"), choices, closed=False), TIERS],
        sorts=SORTS,
        sorted_by="-start",
        anchor="runs",
    )


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    today, problem = timezone.now().date(), ""
    try:
        period = PeriodForm(request.GET).period()
    except Refused as error:
        period = Period.month_of(today)
        problem = gettext("%(problem)s This month is shown instead.") % {"problem": error}
    rows = visible_usage(request.actor).filter(OF_JOBS)
    spending = visible_spending(request.actor)
    tokens, estimated = token_use(spending, period), estimated_tokens(request.actor, period)
    totals = totals_between(rows, period.start, period.end, "meter", *DIMENSIONS)
    runs = _runs(rows, period)
    shown = _page_of_runs(request, runs, {key[1] for key in totals if key[0] not in HELD})
    places = {run["source"]: place for place, run in enumerate(shown)}
    on_page = sorted(
        usage_by_source(rows.filter(source__in=places), period.start, period.end),
        key=lambda pair: (places[pair[0]], "cpu" in pair[1].meter, pair[1].meter),
    )
    energy = sum(total for key, total in totals.items() if key[0] == Meter.GPU_WATT_HOURS)
    emulated = within(rows, period.start, period.end).filter(source__startswith=EMULATED_SOURCE)
    context = {
        "kilowatt_hours": energy / 1000,
        "energy_emulated": energy and emulated.exists(),
        "period": period,
        "problem": problem,
        "periods": usual_periods(today),
        "totals": {m: sum(total for key, total in totals.items() if key[0] == m) for m in Meter.values},
        "breakdowns": [(name, DIMENSIONS[name], _shares(totals, i)) for i, name in enumerate(DIMENSIONS)],
        "chart": daily_chart(rows, period) if period.length <= MOST_DAYS_CHARTED else None,
        "tokens": tokens,
        "token_projects": by_project(spending, period),
        "estimated": sum(estimated.values()),
        "token_models": [(line, estimated.get(line.name)) for line in tokens.models],
        "runs": runs.count(),
        "held": any(key[0] in HELD for key in totals),
        "export": export_choices(request.actor),
        "page": shown,
        "rows": [usage for _source, usage in on_page],
        "visible_projects": set(request.actor.projects().values_list("slug", flat=True)),
    }
    return render(request, "pages/usage.html", context, status=400 if problem else 200)
