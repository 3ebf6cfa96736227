from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from django import forms
from django.db.models import Min, Q, QuerySet, Sum
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from billing.exports.usage import export_response
from portal.pages.charts import daily_chart
from portal.pages.door import PageRequest, page
from portal.pages.forms import DATES, Form
from portal.pages.listing import Filter, Listing, Sort, listing
from portal.pages.periods import Period, usual_periods
from portal.pages.serving.spending import by_project, estimated_tokens, token_use, visible_spending
from portal.pages.workloads import TIERS
from tenants.errors import Refused
from tenants.ledger import totals_between, usage_between, usage_by_source, visible_usage
from tenants.models import Meter, UsageRow
from tenants.models.usage import OF_JOBS

MOST_DAYS_CHARTED = 190
DIMENSIONS = {"project": _("By project"), "tier": _("By tier"), "gpu_model": _("By GPU model")}
# Of runs, each of which is several rows of the ledger.
SORTS = (
    Sort("project", _("Project"), Min("project")),
    Sort("person", _("Person"), Min("user")),
    Sort("tier", _("Tier"), Min("tier")),
    Sort("cluster", _("Where"), Min("cluster")),
    Sort("start", _("Start"), "began", descending=True),
    Sort("used", _("Used"), Sum("quantity", filter=Q(meter=Meter.GPU_SECONDS), default=0), descending=True),
)


class PeriodForm(Form):
    first = forms.DateField(label=_("From"), required=False, validators=DATES)
    last = forms.DateField(label=_("To"), required=False, validators=DATES)

    def period(self) -> Period:
        values = self.values()
        month = Period.month_of(values["first"] or values["last"] or timezone.now().date())
        period = Period(values["first"] or month.first, values["last"] or month.last)
        if period.first > period.last:
            raise Refused(gettext("The period ends before it starts."))
        return period


class ExportForm(PeriodForm):
    format = forms.ChoiceField(choices=[("csv", "CSV"), ("json", "JSON")])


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
    return touching.values("source").annotate(began=Min("start")).order_by("-began", "source")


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
    shown = _page_of_runs(request, runs, {project for _meter, project, *_rest in totals})
    places = {run["source"]: place for place, run in enumerate(shown)}
    on_page = sorted(
        usage_by_source(rows.filter(source__in=places), period.start, period.end),
        key=lambda pair: (places[pair[0]], "cpu" in pair[1].meter),
    )
    context = {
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
        "page": shown,
        "rows": [usage for _source, usage in on_page],
        "visible_projects": set(request.actor.projects().values_list("slug", flat=True)),
    }
    return render(request, "pages/usage.html", context, status=400 if problem else 200)


@page("GET")
def export(request: PageRequest) -> StreamingHttpResponse:
    form = ExportForm(request.GET)
    period, file_format = form.period(), form.values()["format"]
    response = export_response(
        usage_between(visible_usage(request.actor), period.start, period.end), file_format
    )
    name = f"usage-{request.tenant.slug}-{period.first}-{period.last}.{file_format}"
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response
