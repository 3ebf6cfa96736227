"""The global queue and each cluster's own. The database counts them, and only their heads are read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, DurationField, ExpressionWrapper, F, Q, QuerySet, Sum, Window
from django.db.models.functions import Coalesce, RowNumber

from portal.admin.federation.clusters import ClusterCard
from portal.templatetags.figures import span
from scheduling.models import Attempt, Workload
from tenants.tiers import Tier

HEAD = 5
MOST_REASONS = 5
STRONGEST_FIRST = (Tier.GUARANTEED, Tier.FLEXIBLE, Tier.RECLAIMABLE)
SOONEST = (F("estimated_start").asc(nulls_last=True), "created_at", "pk")

_time_limit = ExpressionWrapper(Coalesce("minutes", 0) * timedelta(minutes=1), DurationField())
# Workload.deadline_at_risk, for the database.
AT_RISK = Q(
    ended_at=None, deadline__isnull=False, state__in=[Workload.State.QUEUED, Workload.State.UNKNOWN]
) & (Q(estimated_start=None) | Q(deadline__lt=F("estimated_start") + _time_limit))


@dataclass(frozen=True)
class Waiter:
    workload: Workload
    now: datetime

    @property
    def starts(self) -> str:
        if (moment := self.workload.estimated_start) is None:
            return "No estimate"
        if (minutes := round((moment - self.now).total_seconds() / 60)) < 1:
            return "Starts any moment"
        return f"Starts in {span(minutes, 60) if minutes < 600 else span(round(minutes / 60), 3600)}"


@dataclass(frozen=True)
class TierQueue:
    tier: Tier
    head: list[Waiter]
    count: int = 0
    gpus: int = 0

    @property
    def more(self) -> int:
        return max(0, self.count - len(self.head))


@dataclass(frozen=True)
class ClusterQueue:
    card: ClusterCard
    head: list[Waiter]
    running: int = 0
    waiting: int = 0
    unknown: int = 0
    wanted: int = 0  # GPUs


@dataclass(frozen=True)
class Queues:
    tiers: list[TierQueue]
    reasons: list[tuple[str, int]]  # the commonest, if the heads leave some workloads out
    clusters: list[ClusterQueue]
    at_risk: int
    most_urgent: list[Waiter]

    @property
    def unplaced(self) -> int:
        return sum(queue.count for queue in self.tiers)

    @property
    def placed(self) -> int:
        return sum(queue.waiting for queue in self.clusters)

    @property
    def running(self) -> int:
        return sum(queue.running for queue in self.clusters)


def _read(workloads: QuerySet[Workload], now: datetime) -> list[Waiter]:
    lean = workloads.select_related("project__tenant").defer("submission", "demands", "notes")
    return [Waiter(workload, now) for workload in lean]


def _heads(workloads: QuerySet[Workload], by: str, now: datetime) -> dict[object, list[Waiter]]:
    ranked = workloads.annotate(place=Window(RowNumber(), partition_by=by, order_by=SOONEST))
    first = list(ranked.filter(place__lte=HEAD).order_by().values_list("pk", flat=True))
    heads = defaultdict(list)
    for waiter in _read(Workload.objects.filter(pk__in=first).order_by(*SOONEST), now):
        heads[getattr(waiter.workload, by)].append(waiter)
    return heads


def _by_cluster(cards: Sequence[ClusterCard], now: datetime) -> list[ClusterQueue]:
    states = Attempt.State
    rows = (
        Attempt.objects.filter(ended_at=None)
        .values_list("cluster")
        .annotate(
            running=Count("pk", filter=Q(state__in=[states.STARTING, states.RUNNING])),
            queued=Count("pk", filter=Q(state=states.QUEUED)),
            unknown=Count("pk", filter=Q(state=states.UNKNOWN)),
            wanted=Sum(F("gpus") * F("waiting"), filter=~Q(state=states.UNKNOWN), default=0),
        )
    )
    counts = {cluster: rest for cluster, *rest in rows.order_by()}
    queued = Workload.objects.filter(ended_at=None, unplaced=False, state=Workload.State.QUEUED)
    heads = _heads(queued, "cluster_id", now)
    return [ClusterQueue(card, heads[card.cluster.pk], *counts.get(card.cluster.pk, ())) for card in cards]


def queues_of(cards: Sequence[ClusterCard], now: datetime) -> Queues:
    unplaced, at_risk = Workload.objects.filter(unplaced=True).order_by(), Workload.objects.filter(AT_RISK)
    sizes = {tier: rest for tier, *rest in unplaced.values_list("tier").annotate(Count("pk"), Sum("gpus"))}
    heads = _heads(unplaced, "tier", now)
    reasons = unplaced.exclude(reason="").values_list("reason").annotate(count=Count("pk"))
    commonest = list(reasons.order_by("-count", "reason")[:MOST_REASONS])
    tiers = [TierQueue(tier, heads[tier], *sizes.get(tier, ())) for tier in STRONGEST_FIRST]
    return Queues(
        tiers=tiers,
        reasons=commonest if any(queue.more for queue in tiers) else [],
        clusters=_by_cluster(cards, now),
        at_risk=at_risk.count(),
        most_urgent=_read(at_risk.order_by("deadline", "pk")[:HEAD], now),
    )
