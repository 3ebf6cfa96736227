"""From an invoice's line back to the jobs and requests that it bills."""

from typing import Any

from django.db.models import Max, Min, QuerySet, Sum, Value
from django.db.models.functions import Greatest, Least

from billing.models import Line
from tenants.ledger import share_of, within
from tenants.models import UsageRow

NAMED = ("source", "workload", "cluster", "slurm_job_id", "reservation", "user", "institution", "estimated")


def rows_behind(line: Line) -> QuerySet[UsageRow]:
    """None for what a contract charges whatever is used."""
    if (use := line.used) is None:
        return UsageRow.objects.none()
    columns = use._asdict()
    booked = columns.pop("booked")
    rows = UsageRow.objects.filter(
        tenant=line.invoice.tenant_id, id__gt=line.after, id__lte=line.through, **columns
    )
    return rows.exclude(reservation="") if booked else rows.filter(reservation="")


def trace(line: Line, *order: str) -> QuerySet[UsageRow, dict[str, Any]]:
    """A row for each run, request, reservation or folder. Their `metered` sum to the line's."""
    runs = within(rows_behind(line), line.starts, line.ends).values(*NAMED)
    return (
        runs.annotate(
            metered=Sum(share_of(line.starts, line.ends)) * (-1 if line.reversal else 1),
            first=Greatest(Min("start"), Value(line.starts)),
            last=Least(Max("end"), Value(line.ends)),
        )
        .exclude(metered=0)
        .order_by(*order, "source")
    )
