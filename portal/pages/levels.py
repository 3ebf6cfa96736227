from django.conf import settings
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext_lazy as _

from billing.levels.results import covering, month_named, results_of, this_month, visible_levels
from billing.models.levels import Outage
from billing.rating.periods import next_month, period_of, previous_month
from portal.pages.door import PageRequest, page
from portal.pages.listing import listing

TITLES = {
    "start_time": _("Start time of guaranteed work"),
    "gpu_availability": _("Availability of reserved GPUs"),
    "endpoint_availability": _("Endpoint availability"),
    "endpoint_latency": _("Time to first token"),
}
UNITS = {"starts": _("Starts"), "GPU-hours": _("GPU-hours"), "requests": _("Requests")}
BADGES = {
    "unmeasured": ("", _("Nothing measured")),
    "met": ("succeeded", _("Met")),
    "burning": ("high", _("Burning fast")),
    "spent": ("full", _("Budget spent")),
}


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    levels = visible_levels(request.actor)
    month = month_named(request.GET.get("month", ""))
    period = period_of(month, settings.BILLING_ZONE)
    cards = [
        {"result": result, "title": TITLES[result.level.indicator], "unit": UNITS[result.unit]}
        | {"badge": BADGES[result.budget.health], "percent": min(100, round(result.budget.used))}
        | result.figures()
        for result in results_of(levels.filter(covering(month)), month)
    ]
    outages = Outage.objects.filter(Q(until=None) | Q(until__gt=period.start), since__lt=period.end)
    context = {
        "cards": cards,
        "month": month,
        "over": month < this_month(),
        "earlier": previous_month(month) if levels.filter(since__lt=month).exists() else None,
        "later": next_month(month),
        "page": listing(request, outages if cards else [], anchor="outages"),
    }
    return render(request, "pages/levels.html", context)
