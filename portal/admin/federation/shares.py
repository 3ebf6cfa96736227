"""How each burst ceiling and each quota of GPUs at once is split between the clusters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Sum

from portal.admin.federation.clusters import ClusterCard
from scheduling.holding import counted_attempts
from scheduling.models import Share
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.terms import allowed, quotas_at
from tenants.admin.cells import page_url
from tenants.models import Tenant
from tenants.standing import standings
from tenants.tiers import Tier

MOST_BARS = 16


@dataclass(frozen=True)
class Part:
    card: ClusterCard
    gpus: float
    in_transit: float  # taken from it, but not yet confirmed and vacated


@dataclass(frozen=True)
class Bar:
    tenant: Tenant
    name: str
    url: str
    gpus: int
    used: float
    parts: list[Part]

    @property
    def in_transit(self) -> float:
        return sum(part.in_transit for part in self.parts)

    @property
    def unshared(self) -> float:
        return max(0, round(self.gpus - sum(part.gpus for part in self.parts) - self.in_transit, 3))


@dataclass(frozen=True)
class Shares:
    bars: list[Bar]
    more: int


def _parts(cards: Sequence[ClusterCard]) -> dict[tuple[int, int | None], list[Part]]:
    by_id, parts = {card.cluster.pk: card for card in cards}, defaultdict(list)
    rows = Share.objects.filter(held__gt=0).values_list("tenant", "quota", "cluster").order_by("cluster_id")
    for tenant, quota, cluster, granted, held in rows.annotate(Sum("granted"), Sum("held")):
        if card := by_id.get(cluster):
            parts[tenant, quota].append(Part(card, granted / UNITS_PER_GPU, (held - granted) / UNITS_PER_GPU))
    return parts


def shares_of(cards: Sequence[ClusterCard], now: datetime) -> Shares:
    """If there are too many, those that are moving and then the fullest."""
    tenants = list(Tenant.objects.exclude(state=Tenant.State.OFFBOARDED))
    standing, parts = standings(tenants, now), _parts(cards)
    flexible = counted_attempts().filter(workload__tier=Tier.FLEXIBLE, cluster__given_up_at=None)
    used = dict(flexible.order_by().values_list("workload__project__tenant").annotate(Sum("units_held")))
    bars = [
        Bar(t, "burst ceiling", page_url(t), burst, used.get(t.pk, 0) / UNITS_PER_GPU, parts[t.pk, None])
        for t in tenants
        if (burst := standing[t.pk].burst) or parts[t.pk, None]
    ]
    bars += [
        Bar(q.tenant, q.title, page_url(q), int(allowed(q)), float(q.used), parts[q.tenant_id, q.pk])
        for q in quotas_at(now).filter(tenant__in=tenants, per="")
    ]
    shown = sorted(bars, key=lambda bar: (not bar.in_transit, -bar.used / max(bar.gpus, 1)))[:MOST_BARS]
    return Shares(sorted(shown, key=lambda bar: (bar.tenant.slug, bar.name)), len(bars) - len(shown))
