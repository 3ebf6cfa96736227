"""The terms in force: tiers' times, the scheduler's weights, commitments and quotas."""

from collections import Counter
from dataclasses import fields
from datetime import datetime
from decimal import Decimal

from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce

from scheduling.models import Commitment, Period, PlacementPolicy, Quota, QuotaOverride, TierPolicy
from scheduling.placement.snapshot import Tuning
from scheduling.policy.tiers import DEFAULT_TIMES, TierTimes
from tenants.models import Tenant
from tenants.tiers import Tier

WEIGHTS = tuple(field.name for field in fields(Tuning))


def tier_times() -> dict[Tier, TierTimes]:
    edited = {
        Tier(row.tier): TierTimes(
            row.default_minutes, row.max_minutes, row.grace_seconds, row.min_run_seconds
        )
        for row in TierPolicy.objects.all()
    }
    return DEFAULT_TIMES | edited


def tuning() -> Tuning:
    edited = PlacementPolicy.objects.values(*WEIGHTS).first() or {}
    return Tuning(**{name: value for name, value in edited.items() if value is not None})


def commitments_in_force(
    now: datetime, *, net: bool = True, **which: object
) -> Counter[tuple[int, str, str]]:
    """GPUs by tenant, cluster and model. If `net`, a commitment lacks what its stand-ins have."""
    committed: Counter[tuple[int, str, str]] = Counter()
    rows = Commitment.objects.filter(starts__lte=now, ends__gt=now, **which).values_list(
        "contract__tenant", "cluster__name", "gpu_model", "gpus", "stands_in_for__cluster__name"
    )
    for tenant, cluster, model, gpus, home in rows:
        committed[tenant, cluster, model] += gpus
        if home and net:
            committed[tenant, home, model] -= gpus
    return +committed


def committed_gpus(tenant: Tenant, now: datetime) -> Counter[tuple[str, str]]:
    """By cluster and model."""
    return Counter(
        {key[1:]: gpus for key, gpus in commitments_in_force(now, contract__tenant=tenant).items()}
    )


def quotas_at(now: datetime) -> QuerySet[Quota]:
    """For `allowed`, which then needs no query."""
    overrides = QuotaOverride.objects.filter(quota=OuterRef("pk"), expires_at__gt=now).values("amount")
    quotas = Quota.objects.select_related("tenant", "project__tenant", "institution__tenant", "cluster")
    return quotas.annotate(in_force=Coalesce(Subquery(overrides[:1]), "amount"))


def allowed(quota: Quota) -> Decimal:
    """Its amount, or its override's. It must come from `quotas_at`."""
    return vars(quota)["in_force"]


def used_so_far(quota: Quota, now: datetime) -> Decimal:
    """A count from an earlier period doesn't hold a new one shut, even while nothing is counting."""
    stale = quota.per and (quota.counted_at is None or quota.counted_at < Period(quota.per).around(now)[0])
    return Decimal(0) if stale else quota.used


def gpus_allowed(quota: Quota, now: datetime) -> int | None:
    """How many GPUs at once it allows. GPU-hours allow any number until they are used up, and then none."""
    if not quota.per:
        return int(allowed(quota))
    return 0 if used_so_far(quota, now) >= allowed(quota) else None
