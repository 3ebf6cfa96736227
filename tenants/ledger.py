"""Reading the ledger for a period."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from decimal import Decimal

from django.db.models import Case, DecimalField, Expression, F, Func, Max, Min, Q, QuerySet, Sum, Value, When
from django.db.models.functions import Coalesce, Greatest, Least

from tenants.access import Actor
from tenants.errors import Refused
from tenants.models import UsageRow

DIMENSIONS = (
    *("project", "workload", "meter", "user", "cluster", "slurm_job_id"),
    *("tier", "gpu_model", "institution", "reservation", "model", "estimated"),
)
PRECISION = Decimal("0.000001")


@dataclass(frozen=True, slots=True)
class Usage:
    """One run's use of one meter, as far as it falls within a period."""

    tenant: str
    project: str
    workload: str
    meter: str
    quantity: Decimal
    start: datetime
    end: datetime
    user: str
    cluster: str
    slurm_job_id: int | None
    tier: str
    gpu_model: str
    institution: str
    reservation: str
    model: str = ""
    estimated: bool = False


COLUMNS = tuple(field.name for field in fields(Usage))


class Seconds(Func):
    template = "EXTRACT(EPOCH FROM (%(expressions)s))"
    arg_joiner = " - "
    output_field = DecimalField()


def visible_usage(actor: Actor) -> QuerySet[UsageRow]:
    if actor.is_staff:
        return UsageRow.objects.all()
    rows = UsageRow.objects.filter(tenant=actor.tenant)
    if actor.can("view_billing", actor.member_of):
        return rows
    return rows.filter(project__in=list(actor.projects().values_list("slug", flat=True)))


def check_period(start: datetime, end: datetime) -> None:
    if start >= end:
        raise Refused("The period is empty: its start must come before its end.")


def within(rows: QuerySet[UsageRow], start: datetime, end: datetime) -> QuerySet[UsageRow]:
    check_period(start, end)
    return rows.filter(Q(end__gt=start) | Q(start__gte=start), start__lt=end)


def share_of(start: datetime, end: datetime) -> Expression:
    """The part of a row's quantity that falls within the period."""
    inside = Seconds(Least("end", Value(end)), Greatest("start", Value(start)))
    return Case(
        When(start__gte=start, end__lte=end, then=F("quantity")),
        default=F("quantity") * inside / Seconds("end", "start"),
    )


def usage_between(rows: QuerySet[UsageRow], start: datetime, end: datetime) -> Iterator[Usage]:
    """Cut rows at the period's ends, and join the slices in which a running job was recorded."""
    return (usage for _, usage in usage_by_source(rows, start, end))


def usage_by_source(rows: QuerySet[UsageRow], start: datetime, end: datetime) -> Iterator[tuple[str, Usage]]:
    runs = (
        within(rows, start, end)
        .values("source", "tenant__slug", *DIMENSIONS)
        .annotate(
            total=Sum(share_of(start, end)),
            first=Min("start"),
            last=Coalesce(Min("start", filter=Q(retraction=True)), Max("end")),
        )
        .exclude(total=0)
        .order_by("first", "source", "meter")
    )
    return (
        (
            run["source"],
            Usage(
                tenant=run["tenant__slug"],
                quantity=run["total"].quantize(PRECISION),
                start=max(run["first"], start),
                end=min(run["last"], end),
                **{name: run[name] for name in DIMENSIONS},
            ),
        )
        for run in runs.iterator(chunk_size=2000)
    )


def totals_between(
    rows: QuerySet[UsageRow], start: datetime, end: datetime, *by: str
) -> dict[tuple[str, ...], Decimal]:
    """Sums for the period, keyed by the values of the fields named in `by`."""
    sums = within(rows, start, end).values(*by).annotate(total=Sum(share_of(start, end))).order_by(*by)
    return {tuple(row[name] for name in by): row["total"].quantize(PRECISION) for row in sums}
