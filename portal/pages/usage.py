from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from django import forms
from django.core.paginator import Paginator
from django.db.models import Min, Q, QuerySet
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.http import content_disposition_header

from portal.pages.charts import daily_chart
from portal.pages.door import PageRequest, page
from portal.pages.forms import DATES, Form
from portal.pages.periods import Period, usual_periods
from portal.pages.serving.spending import by_project, estimated_tokens, token_use, visible_spending
from tenants.billing.exports import export_response
from tenants.billing.usage import totals_between, usage_between, visible_usage
from tenants.errors import Refused
from tenants.models import Meter, UsageRow
from tenants.models.usage import OF_JOBS

PAGE_SIZE = 25
MOST_DAYS_CHARTED = 190
DIMENSIONS = {"project": "By project", "tier": "By tier", "gpu_model": "By GPU model"}


class PeriodForm(Form):
    first = forms.DateField(label="From", required=False, validators=DATES)
    last = forms.DateField(label="To", required=False, validators=DATES)

    def period(self) -> Period:
        values = self.values()
        month = Period.month_of(values["first"] or values["last"] or timezone.now().date())
        period = Period(values["first"] or month.first, values["last"] or month.last)
        if period.first > period.last:
            raise Refused("The period ends before it starts.")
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
    """Newest first, so that only one page of them has to be added up."""
    touching = rows.filter(Q(end__gt=period.start) | Q(start__gte=period.start), start__lt=period.end)
    return touching.values("source").annotate(began=Min("start")).order_by("-began", "source")


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    today, problem = timezone.now().date(), ""
    try:
        period = PeriodForm(request.GET).period()
    except Refused as error:
        period, problem = Period.month_of(today), f"{error} This month is shown instead."
    rows = visible_usage(request.actor).filter(OF_JOBS)
    spending = visible_spending(request.actor)
    tokens, estimated = token_use(spending, period), estimated_tokens(request.actor, period)
    totals = totals_between(rows, period.start, period.end, "meter", *DIMENSIONS)
    runs = Paginator(_runs(rows, period), PAGE_SIZE).get_page(request.GET.get("page"))
    on_page = rows.filter(source__in=[run["source"] for run in runs])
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
        "page": runs,
        "rows": list(usage_between(on_page, period.start, period.end))[::-1],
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
