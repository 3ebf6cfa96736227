"""What a tenant has been promised, against what it holds now."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Sum

from scheduling.models import Attempt
from scheduling.reading.terms import committed_gpus
from tenants.models import Tenant
from tenants.tiers import Tier


@dataclass(frozen=True, slots=True)
class Gauge:
    tier: Tier
    used: int
    limit: int | None = None  # spare capacity has none
    gpu_model: str = ""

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
    holding = Attempt.objects.filter(ended_at=None, gpus_held__gt=0).order_by()
    by_tier: Counter[str] = Counter()
    guaranteed: Counter[str] = Counter()
    for tier, model, gpus in holding.values_list("workload__tier", "gpu_model").annotate(Sum("gpus_held")):
        by_tier[tier] += gpus
        if tier == Tier.GUARANTEED:
            guaranteed[model] += gpus
    models = sorted(reserved.keys() | guaranteed.keys())
    return [
        *(Gauge(Tier.GUARANTEED, guaranteed[model], reserved[model], model) for model in models),
        Gauge(Tier.FLEXIBLE, by_tier[Tier.FLEXIBLE], burst),
        Gauge(Tier.RECLAIMABLE, by_tier[Tier.RECLAIMABLE]),
    ]
