"""What a tenant has been promised, against what it holds now."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet, Sum

from scheduling.holding import counted_attempts
from scheduling.models import Commitment, Reservation
from scheduling.models.reservations import unfinished
from scheduling.reading.terms import committed_gpus
from tenants.models import Tenant
from tenants.tiers import Tier


@dataclass(frozen=True, slots=True)
class Gauge:
    tier: Tier
    used: int
    limit: int | None = None  # spare capacity has none
    gpu_model: str = ""
    booked: bool = False  # of reservations, which are beside the commitments

    @property
    def free(self) -> int:
        return max(0, (self.limit or 0) - self.used)

    @property
    def percent(self) -> int:
        return round(100 * self.used / max(self.limit or 0, self.used, 1))


def gauges(tenant: Tenant, burst: int, now: datetime) -> list[Gauge]:
    """For the whole tenant, because its projects share these limits."""
    reserved: Counter[str] = Counter()
    for (_, model), gpus in committed_gpus(tenant, now).items():
        reserved[model] += gpus
    holding = counted_attempts().filter(gpus_held__gt=0)
    by_tier: Counter[str] = Counter()
    guaranteed: Counter[str] = Counter()
    in_reservations = 0
    columns = ("workload__tier", "gpu_model", "reservation")
    for tier, model, reservation, gpus in holding.values_list(*columns).annotate(Sum("gpus_held")):
        by_tier[tier] += gpus
        if tier == Tier.GUARANTEED and reservation:
            in_reservations += gpus
        elif tier == Tier.GUARANTEED:
            guaranteed[model] += gpus
    booked = sum(Reservation.objects.filter(unfinished(now), starts__lte=now).values_list("gpus", flat=True))
    models = sorted(reserved.keys() | guaranteed.keys())
    return [
        *(Gauge(Tier.GUARANTEED, guaranteed[model], reserved[model], model) for model in models),
        *([Gauge(Tier.GUARANTEED, in_reservations, booked, booked=True)] if booked else []),
        Gauge(Tier.FLEXIBLE, by_tier[Tier.FLEXIBLE], burst),
        Gauge(Tier.RECLAIMABLE, by_tier[Tier.RECLAIMABLE]),
    ]


def stand_ins(now: datetime) -> QuerySet[Commitment]:
    """Reserved GPUs that a failover has moved for a while. They add nothing to the contract's."""
    rows = Commitment.objects.filter(stands_in_for__isnull=False, starts__lte=now, ends__gt=now)
    return rows.select_related("cluster", "stands_in_for__cluster")
