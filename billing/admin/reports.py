"""The staff's report, with charts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import groupby
from operator import attrgetter
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.views.decorators.http import require_http_methods

from billing.actions.reports import set_utilisation_target
from billing.rating.money import spelled
from billing.reports.capacity import Hours
from billing.reports.charts import chart
from billing.reports.report import MOST_DAYS, USUAL_AHEAD, Report, choices, draw_up, on_average
from tenants.admin.base import show_refusal, staff_actor
from tenants.admin.cells import NOTHING
from tenants.errors import Refused

USES = {
    "guaranteed": "Guaranteed",
    "flexible": "Burst",
    "reclaimable": "Reclaimable",
    "serving": "Shared models",
    "idle": "Idle",
}
SOURCES = {
    "reserved": "Reserved",
    "reservation": "Reservations",
    "flexible": "Burst",
    "reclaimable": "Reclaimable",
    "endpoint": "Dedicated endpoints",
}
HOURS = {"capacity": "Capacity", "sold": "Sold", "allocated": "Allocated", **USES}


class ScopeForm(forms.Form):
    first = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    last = forms.DateField(label="Through", required=False, widget=forms.DateInput({"type": "date"}))
    gpu_model = forms.ChoiceField(label="GPU model", required=False)
    cluster = forms.ChoiceField(required=False)
    ahead = forms.IntegerField(label="Days ahead", required=False, min_value=1, max_value=MOST_DAYS)

    def __init__(self, data: Mapping[str, object]) -> None:
        super().__init__(data)
        for name, known in choices().items():
            field = self.fields[name]
            assert isinstance(field, forms.ChoiceField)
            field.choices = [("", "All"), *zip(known, known, strict=True)]


class TargetForm(forms.Form):
    percent = forms.DecimalField(min_value=1, max_value=100, decimal_places=1)


def _number(value: Fraction | float) -> str:
    return f"{float(value):,.{1 if 0 < value < 100 else 0}f}"


def _percent(value: Fraction | None) -> str:
    return NOTHING if value is None else f"{float(value):.1f}%"


def _money(*amounts: Mapping[str, Decimal]) -> list[str]:
    """Currencies are never added to each other."""
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for currency, amount in (item for each in amounts for item in each.items()):
        sums[currency] += amount
    return [spelled(sums[currency], currency) for currency in sorted(sums)] or [NOTHING]


def _hours_table(title: str, rows: Iterable[tuple[object, Hours]]) -> dict[str, Any]:
    return {
        "headers": [title, *HOURS.values(), "Utilisation"],
        "rows": [
            [
                str(name) or "Other",
                *(_number(getattr(hours, part)) for part in HOURS),
                _percent(hours.utilisation),
            ]
            for name, hours in rows
        ],
    }


def _over_time(report: Report) -> dict[str, Any]:
    days, first = report.by_day, report.scope.first
    gpus = {part: [on_average(report, day, getattr(days[day], part)) for day in days] for part in HOURS}
    tips = [
        f"{day}: "
        + ", ".join(f"{_number(gpus[part][n])} {part}" for part in ("capacity", "sold", "allocated", "idle"))
        for n, day in enumerate(days)
    ]
    return {
        "capacity": chart(first, {use: gpus[use] for use in USES}, {"sold": gpus["sold"]}, tips=tips),
        "utilisation": chart(
            first,
            {"used": [float(hours.utilisation or 0) for hours in days.values()]},
            {"target": [float(report.target)] * len(days)},
            tips=[f"{day}: {_percent(hours.utilisation)}" for day, hours in days.items()],
            at_least=100,
            unit="%",
        ),
        "by_day": _hours_table("Day", days.items()),
        "by_model": _hours_table("GPU model", report.by_model.items()),
    }


def _revenue_bars(report: Report) -> Iterator[tuple[str, list[tuple[str, str, list[tuple[str, str, str]]]]]]:
    """By currency. A bar's parts are drawn from its far end, each over the last."""
    for currency, group in groupby(report.revenue, attrgetter("currency")):
        rows, bars = list(group), []
        for row in rows:
            parts, reached = [], Decimal(0)
            for source, amount in row.by_source.items():
                if amount > 0:
                    reached += amount
                    width = f"{100 * reached / max(rows[0].total, reached):.2f}"
                    parts.append((source, width, f"{SOURCES[source]}: {spelled(amount, currency)}"))
            bars.append((row.gpu_model or "Other", spelled(row.total, currency), parts[::-1]))
        yield currency, bars


def _earnings(report: Report) -> dict[str, Any]:
    spare = [
        *((f"Reclaimable {row.name}", row, [NOTHING] * 2) for row in report.reclaimable),
        *(
            (row.name, row, [f"{row.input_tokens:,}", f"{row.output_tokens:,}"])
            for row in report.shared_models
        ),
    ]
    return {
        "revenue": _money(*({row.currency: row.total} for row in report.revenue)),
        "bars": list(_revenue_bars(report)),
        "revenue_table": {
            "headers": ["GPU model", *SOURCES.values(), "Total"],
            "rows": [
                [
                    row.gpu_model or "Other",
                    *(spelled(n, row.currency) for n in (*row.by_source.values(), row.total)),
                ]
                for row in report.revenue
            ],
        },
        "spare": _money(*(row.earned for _, row, _ in spare)),
        "spare_table": {
            "headers": ["Use", "GPU-hours", "Input tokens", "Output tokens", "Earned", "For a GPU-hour"],
            "rows": [
                [
                    name,
                    _number(row.gpu_hours),
                    *tokens,
                    *(" + ".join(_money(m)) for m in (row.earned, row.per_gpu_hour)),
                ]
                for name, row, tokens in spare
            ],
        },
    }


def _future(report: Report) -> dict[str, Any]:
    charts = []
    for _, group in groupby(report.unsold, attrgetter("gpu_model")):
        runs = list(group)
        left = [run.gpus for run in runs for _ in range((run.last - run.first).days + 1)]
        layers = {"unsold": left, "idle": [runs[0].sellable - gpus for gpus in left]}
        charts.append((runs[0], min(left), chart(runs[0].first, layers, {})))
    rows = [[r.gpu_model, str(r.first), str(r.last), f"{r.gpus:,}", f"{r.sellable:,}"] for r in report.unsold]
    headers = ["GPU model", "From", "Through", "Left to sell", "Sellable"]
    return {"futures": charts, "future_table": {"headers": headers, "rows": rows}}


def _shown(report: Report) -> dict[str, Any]:
    total = report.total
    shares = {
        part: (
            _percent(100 * getattr(total, part) / total.capacity if total.capacity else None),
            _number(getattr(total, part)),
        )
        for part in ("sold", "allocated", "idle")
    }
    gap = None if total.utilisation is None else float(total.utilisation) - float(report.target)
    facts = {
        "report": report,
        "shares": shares,
        "gap": gap,
        "points": abs(gap or 0),
        "uses": USES,
        "sources": SOURCES,
    }
    assumed = report.recorded_since and report.scope.period.start < report.recorded_since
    return facts | {"assumed": assumed} | _over_time(report) | _earnings(report) | _future(report)


@admin.site.admin_view
@require_http_methods(["GET", "HEAD", "POST"])
def reports_page(request: HttpRequest) -> HttpResponse:
    actor = staff_actor(request)
    if request.method == "POST":
        if (target := TargetForm(request.POST)).is_valid():
            set_utilisation_target(actor, target.cleaned_data["percent"])
            messages.success(request, "The target is saved.")
        else:
            messages.error(request, f"The target is not saved. {target.errors['percent'][0]}")
        return HttpResponseRedirect(request.get_full_path())
    form, shown = ScopeForm(request.GET), {}
    if form.is_valid():
        asked: dict[str, Any] = form.cleaned_data | {"ahead": form.cleaned_data["ahead"] or USUAL_AHEAD}
        try:
            report = draw_up(actor, **asked)
        except Refused as refusal:
            show_refusal(form, refusal)
        else:
            shown = _shown(report)
            form = ScopeForm(asked | {"first": str(report.scope.first), "last": str(report.scope.last)})
    context = admin.site.each_context(request) | {"title": "Reports", "form": form} | shown
    return TemplateResponse(request, "admin/reports/index.html", context, status=200 if shown else 400)
