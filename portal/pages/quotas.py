"""Quotas against their use. The dashboard and a project's page show them too."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal

from django.db.models import Q, QuerySet, Sum
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.pages.asking import asking_for
from portal.pages.billing.gauges import grant_gauges
from portal.pages.door import PageRequest, page
from portal.pages.listing import Filter, Sort, listing
from scheduling.actions.quotas import WARN_AT, visible_quotas
from scheduling.models import Period, Quota, QuotaOverride, Share
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.terms import allowed, used_so_far
from tenants.access import Actor
from tenants.models import Affiliation, Project

SEARCHED = ("quota__title", "quota__project__name", "quota__institution__name")
KINDS = Filter(
    "kind",
    _("Kind"),
    _("Any kind"),
    [("gpus", _("GPUs at once")), ("hours", _("GPU-hours"))],
    lambda kind: lambda gauge: bool(gauge.quota.per) == (kind == "hours"),
)
SORTS = (
    Sort("name", _("Name"), "quota__title"),
    Sort("used", _("Part used"), "percent"),
    Sort("size", _("Size"), "allowed"),
)


@dataclass(frozen=True, slots=True)
class QuotaGauge:
    quota: Quota
    used: Decimal
    allowed: Decimal
    renews_at: datetime | None  # GPUs at once have no period
    override_ends: datetime | None = None
    shares: Sequence[tuple[str, Decimal]] = ()

    @property
    def percent(self) -> int:
        """Rounded down, so that 100 means that nothing is left."""
        return int(100 * self.used / self.allowed) if self.allowed else 100 * bool(self.used)

    @property
    def left(self) -> Decimal:
        return max(Decimal(0), self.allowed - self.used)

    @property
    def level(self) -> str:
        return "full" if self.percent >= max(WARN_AT) else "high" if self.percent >= min(WARN_AT) else ""


def quota_gauges(quotas: QuerySet[Quota]) -> list[QuotaGauge]:
    """The fullest first."""
    now = timezone.now()
    gauges = (
        QuotaGauge(q, used_so_far(q, now), allowed(q), Period(q.per).around(now)[1] if q.per else None)
        for q in quotas
    )
    return sorted(gauges, key=lambda gauge: -gauge.percent)


def running_high(gauges: list[QuotaGauge]) -> list[QuotaGauge]:
    return [gauge for gauge in gauges if gauge.level]


def quotas_on(actor: Actor, project: Project) -> QuerySet[Quota]:
    """Those that count some of the project's work."""
    theirs = Affiliation.objects.filter(user__in=project.memberships.values("user")).values("institution")
    return visible_quotas(actor).filter(
        Q(project=project) | Q(institution__in=theirs) | Q(project=None, institution=None)
    )


def _shares() -> dict[int, list[tuple[str, Decimal]]]:
    """In GPUs, by quota and then by cluster."""
    shares = defaultdict(list)
    rows = Share.objects.filter(quota__isnull=False, granted__gt=0).order_by("cluster__name")
    for quota, cluster, units in rows.values_list("quota", "cluster__name").annotate(Sum("granted")):
        shares[quota].append((cluster, Decimal(units) / UNITS_PER_GPU))
    return shares


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    in_force = QuotaOverride.objects.filter(expires_at__gt=timezone.now()).order_by("id")
    overrides, shares = dict(in_force.values_list("quota", "expires_at")), _shares()
    gauges = [
        replace(gauge, override_ends=overrides.get(gauge.quota.pk), shares=shares.get(gauge.quota.pk, ()))
        for gauge in quota_gauges(visible_quotas(request.actor))
    ]
    context = {
        "page": listing(request, gauges, search=SEARCHED, filters=[KINDS], sorts=SORTS, size=24),
        "gauges": grant_gauges(request.actor),
        "may_ask": asking_for(request.actor),
    }
    return render(request, f"pages/quotas/{'list' if request.htmx else 'index'}.html", context)
