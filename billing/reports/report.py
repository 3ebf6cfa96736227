"""The whole report, as the page, the API and the command show it."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction

from django.conf import settings
from django.utils import timezone

from billing.models.reports import Capacity, UtilisationTarget
from billing.reports.capacity import Hours, hours_by_day, installed, recorded_since
from billing.reports.revenue import Revenue, Spare, earnings
from billing.reports.scope import DAY, Scope
from billing.reports.unsold import Unsold, left_to_sell
from tenants.access import Actor
from tenants.errors import Refused

USUAL_DAYS, USUAL_AHEAD, MOST_DAYS = 30, 365, 1100


@dataclass(frozen=True, slots=True)
class Report:
    scope: Scope
    target: Decimal
    recorded_since: datetime | None
    total: Hours
    by_day: dict[date, Hours]
    by_model: dict[str, Hours]
    revenue: list[Revenue]
    reclaimable: list[Spare]
    shared_models: list[Spare]
    unsold: list[Unsold]


def utilisation_target() -> UtilisationTarget:
    return UtilisationTarget.objects.first() or UtilisationTarget()


def choices() -> dict[str, list[str]]:
    """The clusters and GPU models that the fleet has, or has had."""
    places = {*installed(), *Capacity.objects.values_list("cluster", "gpu_model").distinct()}
    return {"cluster": sorted({c for c, _ in places}), "gpu_model": sorted({m for _, m in places if m})}


def _scope(first: date | None, last: date | None, narrowed: dict[str, str]) -> Scope:
    now = timezone.now()
    today = now.astimezone(settings.BILLING_ZONE).date()
    last = min(last or today, today)
    if min(first or last, last).year < 2000:
        raise Refused("A report begins in the year 2000 at the earliest.")
    first = first or last - (USUAL_DAYS - 1) * DAY
    if first > last:
        raise Refused("The period must start before it ends, and today at the latest.")
    if (last - first).days >= MOST_DAYS:
        raise Refused(f"A report covers at most {MOST_DAYS:,} days.")
    for name, known in choices().items():
        if narrowed[name] and narrowed[name] not in known:
            raise Refused(f"The fleet has no {narrowed[name][:60]!r}. It has: {', '.join(known)}.", name)
    return Scope(first, last, now, **narrowed)


def draw_up(
    actor: Actor,
    first: date | None = None,
    last: date | None = None,
    *,
    gpu_model: str = "",
    cluster: str = "",
    ahead: int = USUAL_AHEAD,
) -> Report:
    """Both days are included."""
    actor.require_staff()
    scope = _scope(first, last, {"gpu_model": gpu_model, "cluster": cluster})
    by_day = dict.fromkeys(scope.days, Hours())
    by_model: dict[str, Hours] = defaultdict(Hours)
    for (day, model), hours in sorted(hours_by_day(scope).items(), key=lambda item: item[0][1]):
        by_day[day] += hours
        by_model[model] += hours
    revenue, shared_models = earnings(scope)
    reclaimable = [
        Spare(
            model,
            hours.reclaimable,
            {
                r.currency: r.by_source["reclaimable"]
                for r in revenue
                if r.gpu_model == model and r.by_source["reclaimable"]
            },
        )
        for model, hours in by_model.items()
        if hours.reclaimable
    ]
    return Report(
        scope=scope,
        target=utilisation_target().percent,
        recorded_since=recorded_since(),
        total=sum(by_model.values(), Hours()),
        by_day=by_day,
        by_model=dict(by_model),
        revenue=revenue,
        reclaimable=reclaimable,
        shared_models=shared_models,
        unsold=list(left_to_sell(scope, ahead)),
    )


def on_average(report: Report, day: date, hours: Fraction) -> float:
    """GPUs at once."""
    return float(hours * 3600 / (report.scope.days[day].seconds or 1))
