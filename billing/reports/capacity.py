"""The fleet's GPUs by day: how many there were, and how many were sold, allocated and idle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from datetime import date, datetime
from fractions import Fraction
from typing import Any

from django.db import connection
from django.db.models import Min, Q, Sum

from billing.levels.stretches import record_stretches
from billing.models.reports import Capacity
from billing.rating.periods import Period
from billing.reports.scope import Scope
from federation.models import Cluster, Node
from scheduling.models import Commitment, Reservation

Held = tuple[str, str, int, datetime, datetime]  # a cluster, a model, its GPUs, and from when to when
# Each row meets only the days that it touches. A superseded job held its GPUs, though nobody pays for them.
ALLOCATED = """
    SELECT n, u.gpu_model, CASE WHEN t.house THEN 'serving' WHEN u.tier = '' THEN 'flexible' ELSE u.tier END,
        sum(CASE WHEN u.start >= d.since AND u."end" <= d.until THEN u.quantity
            ELSE u.quantity * extract(epoch FROM least(u."end", d.until) - greatest(u.start, d.since))
                / extract(epoch FROM u."end" - u.start) END)
    FROM tenants_usagerow u
    JOIN tenants_tenant t ON t.id = u.tenant_id
    CROSS JOIN generate_series(
        greatest(1, width_bucket(u.start, %(starts)s::timestamptz[])),
        width_bucket(u."end", %(starts)s::timestamptz[])
    ) n
    JOIN unnest(%(starts)s::timestamptz[], %(ends)s::timestamptz[])
        WITH ORDINALITY d(since, until, n) USING (n)
    WHERE u.meter IN ('gpu_seconds', 'waived_gpu_seconds') AND u."end" >= %(since)s AND u.start < %(until)s
        AND %(cluster)s IN ('', u.cluster) AND %(gpu_model)s IN ('', u.gpu_model)
    GROUP BY 1, 2, 3
"""


@dataclass(frozen=True, slots=True)
class Hours:
    """GPU-hours."""

    capacity: Fraction = Fraction(0)
    sold: Fraction = Fraction(0)
    guaranteed: Fraction = Fraction(0)
    flexible: Fraction = Fraction(0)
    reclaimable: Fraction = Fraction(0)
    serving: Fraction = Fraction(0)  # the replicas of shared models

    def __add__(self, other: "Hours") -> "Hours":
        return Hours(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    @property
    def allocated(self) -> Fraction:
        return self.guaranteed + self.flexible + self.reclaimable + self.serving

    @property
    def idle(self) -> Fraction:
        return max(Fraction(0), self.capacity - self.allocated)

    @property
    def utilisation(self) -> Fraction | None:
        return 100 * self.allocated / self.capacity if self.capacity else None


def installed() -> dict[tuple[str, str], int]:
    nodes = Node.objects.filter(cluster__in=Cluster.objects.all(), gpus__gt=0).order_by()
    sums = nodes.values_list("cluster__name", "gpu_model").annotate(Sum("gpus"))
    return {(cluster, model): gpus for cluster, model, gpus in sums}


def record_capacity(now: datetime) -> None:
    record_stretches(Capacity.objects.all(), ("cluster", "gpu_model"), installed(), now)


def recorded_since() -> datetime | None:
    return Capacity.objects.aggregate(first=Min("since"))["first"]


def _capacity(period: Period) -> Iterator[Held]:
    """Before the first record, the fleet is taken to have been as that record found it."""
    if (first := recorded_since()) is None:
        yield from ((*place, gpus, period.start, period.end) for place, gpus in installed().items())
    for row in Capacity.objects.filter(Q(until=None) | Q(until__gt=period.start)):
        since = period.start if row.since == first else row.since
        yield row.cluster, row.gpu_model, row.gpus, since, row.until or period.end


def committed(period: Period) -> list[tuple[int, Held]]:
    """With each, its contract. A stand-in is the same GPUs sold, somewhere else."""
    rows = Commitment.objects.filter(starts__lt=period.end, ends__gt=period.start, stands_in_for=None)
    return [
        (row.contract_id, (row.cluster.name, row.gpu_model, row.gpus, row.starts, row.ends))
        for row in rows.select_related("cluster")
    ]


def _sold(period: Period) -> Iterator[Held]:
    yield from (held for _, held in committed(period))
    for row in Reservation.objects.filter(starts__lt=period.end, ends__gt=period.start).select_related(
        "cluster"
    ):
        yield (
            row.cluster.name,
            row.gpu_model,
            row.gpus,
            row.starts,
            min(row.ends, row.cancelled_at or row.ends),
        )


def _spread(scope: Scope, rows: Iterable[Held]) -> dict[tuple[date, str], Fraction]:
    seconds: dict[tuple[date, str], float] = defaultdict(float)
    for cluster, model, gpus, since, until in rows:
        for day, period in scope.days.items() if scope.has(cluster, model) else ():
            if since < period.end and period.start < until and since < until:
                seconds[day, model] += (
                    gpus * (min(until, period.end) - max(since, period.start)).total_seconds()
                )
    return {key: Fraction(value) / 3600 for key, value in seconds.items()}


def hours_by_day(scope: Scope) -> dict[tuple[date, str], Hours]:
    """By day and GPU model."""
    period, days = scope.period, list(scope.days)
    found: dict[tuple[date, str], dict[str, Fraction]] = defaultdict(dict)
    for name, rows in (("capacity", _capacity(period)), ("sold", _sold(period))):
        for key, hours in _spread(scope, rows).items():
            found[key][name] = hours
    given: dict[str, Any] = {
        "starts": [p.start for p in scope.days.values()],
        "ends": [p.end for p in scope.days.values()],
    }
    narrowed: dict[str, Any] = {
        "since": period.start,
        "until": period.end,
        "cluster": scope.cluster,
        "gpu_model": scope.gpu_model,
    }
    with connection.cursor() as cursor:
        cursor.execute(ALLOCATED, given | narrowed)
        for n, model, use, seconds in cursor:
            found[days[n - 1], model][use] = Fraction(seconds) / 3600
    return {key: Hours(**values) for key, values in found.items()}
