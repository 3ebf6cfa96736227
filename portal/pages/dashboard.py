"""The front page. Its parts are pages too, which it fetches again when something changes."""

from typing import Any

from django.conf import settings
from django.db.models import Count, F, Q
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.utils import timezone
from django_htmx.http import HttpResponseClientRefresh

from portal.hosts import HostRequest
from portal.pages.charts import daily_chart
from portal.pages.door import PageRequest, page
from portal.pages.fleet_map import fleet_map
from portal.pages.gauges import gauges, stand_ins
from portal.pages.newcomers import is_newcomer
from portal.pages.periods import Period
from portal.pages.quotas import quota_gauges, running_high
from portal.pages.serving.spending import token_use, visible_spending
from scheduling.actions.quotas import visible_quotas
from scheduling.holding import AT_WORK
from scheduling.models import Workload
from scheduling.visibility import visible_workloads
from tenants.access import Actor
from tenants.ledger import visible_usage
from tenants.standing import standing

MOST_ACTIVE = 7
MOST_WORKLOADS = 8


def _commitment(actor: Actor) -> dict[str, Any]:
    now = timezone.now()
    terms = standing(actor.member_of, now)
    return {
        "standing": terms,
        "gauges": gauges(actor.member_of, terms.burst, now),
        "stand_ins": stand_ins(now),
        "high": running_high(quota_gauges(visible_quotas(actor))),
    }


def _month(actor: Actor) -> dict[str, Any]:
    month = Period.month_of(timezone.now().date())
    return {
        "chart": daily_chart(visible_usage(actor), month),
        "tokens": token_use(visible_spending(actor), month),
    }


def _recent(actor: Actor) -> dict[str, Any]:
    workloads = visible_workloads(actor).defer("submission")
    unfinished = workloads.filter(ended_at=None)
    active = list(unfinished.order_by(F("started_at").desc(nulls_last=True), "created_at")[:MOST_ACTIVE])
    ended = workloads.exclude(ended_at=None)[: MOST_WORKLOADS - len(active)]
    counts = unfinished.aggregate(
        running=Count("pk", filter=Q(state__in=AT_WORK)),
        queued=Count("pk", filter=Q(state=Workload.State.QUEUED)),
    )
    return {"workloads": [*active, *ended], "may_submit": actor.projects("submit_work").exists(), **counts}


def home(request: HostRequest) -> HttpResponseBase:
    if request.tenant is None:
        return render(request, "pages/landing.html", {"address": settings.URL_BASE.partition("://")[2]})
    return dashboard(request)


@page("GET")
def dashboard(request: PageRequest) -> HttpResponse:
    actor = request.actor
    # The welcome asks whether it is still wanted.
    if is_newcomer(actor):
        return HttpResponse(status=204) if request.htmx else render(request, "pages/dashboard/welcome.html")
    if request.htmx:
        return HttpResponseClientRefresh()
    context = _commitment(actor) | _month(actor) | _recent(actor)
    context |= {"clusters": fleet_map(actor), "has_projects": actor.projects().exists()}
    return render(request, "pages/dashboard/index.html", context)


@page("GET")
def commitment(request: PageRequest) -> HttpResponse:
    return render(request, "pages/dashboard/commitment.html", _commitment(request.actor))


@page("GET")
def month(request: PageRequest) -> HttpResponse:
    return render(request, "pages/dashboard/month.html", _month(request.actor))


@page("GET")
def recent(request: PageRequest) -> HttpResponse:
    return render(request, "pages/dashboard/recent.html", _recent(request.actor))
