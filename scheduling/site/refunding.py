"""Giving back time that wasn't the tenant's doing. The ledger keeps it too, so that it agrees with Slurm."""

from collections.abc import Iterator
from copy import copy
from datetime import datetime
from decimal import Decimal

from federation.slurm.records import JobState
from scheduling.models import Attempt, Run, Workload
from tenants.models import Meter, UsageRow

REFUNDS: dict[str, Meter] = {
    Meter.GPU_SECONDS: Meter.REFUNDED_GPU_SECONDS,
    Meter.CPU_SECONDS: Meter.REFUNDED_CPU_SECONDS,
}
# These are of use as they go, so a failure takes nothing from the time before it.
SERVING = (Workload.Kind.NOTEBOOK, Workload.Kind.SERVICE, Workload.Kind.REPLICA, Workload.Kind.LOAN)


def refund_of(row: UsageRow, why: str, start: datetime, end: datetime) -> Iterator[UsageRow]:
    if start < end:
        refund = copy(row)
        refund.pk, refund.key, refund.meter = None, f"{row.key}:{why}", REFUNDS[row.meter]
        refund.start, refund.end = start, end
        refund.quantity *= Decimal((end - start).total_seconds()) / Decimal(
            (row.end - row.start).total_seconds()
        )
        yield refund


def refund_run(attempt: Attempt, run: Run) -> None:
    """Each refund mirrors one of the run's rows, so that it is priced alike. Doing it again adds nothing."""
    lost = run.state == JobState.NODE_FAILED.value and attempt.workload.kind not in SERVING
    if not (lost or attempt.overlap_until):
        return
    taken_over, refunds = attempt.overlap_until or run.started_at, list[UsageRow]()
    rows = UsageRow.objects.filter(workload=attempt.workload_id, source=run.source, meter__in=REFUNDS)
    for row in rows if lost else rows.filter(start__lt=taken_over):
        refunds += refund_of(row, "overlap", row.start, min(row.end, taken_over))
        if lost:
            refunds += refund_of(row, "lost", max(row.start, taken_over), row.end)
    UsageRow.objects.bulk_create(refunds, batch_size=500, ignore_conflicts=True)
