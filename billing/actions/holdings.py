"""Metering what is held and not run: reservations, and projects' folders."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Value
from django.db.models.functions import Concat, Least

from billing.models import HoldingMark
from billing.rating.periods import midnight, month_of
from federation.models import ProjectFolder
from federation.models.folders import GIGABYTE
from scheduling.models import Reservation
from tenants.locks import lock_until_commit
from tenants.models import Meter, Project, UsageRow

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
BOOKING = "booking:"


def _slice(
    mark: HoldingMark, project: Project, until: datetime, per_second: Decimal, **use: object
) -> UsageRow:
    row = UsageRow(
        key=f"{mark.source}:{until.timestamp():.6f}",
        source=mark.source,
        tenant_id=project.tenant_id,
        project=project.slug,
        quantity=per_second * Decimal(str((until - mark.until).total_seconds())),
        start=mark.until,
        end=until,
        **use,
    )
    mark.until = until
    return row


def _reservations(now: datetime, month_starts: datetime) -> Iterator[tuple[HoldingMark, UsageRow | None]]:
    begun = Reservation.objects.annotate(
        last=Least("ends", "cancelled_at"), source=Concat(Value(BOOKING), "pk")
    )
    done = HoldingMark.objects.filter(source=OuterRef("source"), until__gte=OuterRef("last"))
    open_ones = list(
        begun.filter(~Exists(done), starts__lt=now, last__gt=F("starts")).select_related("project", "cluster")
    )
    marks = HoldingMark.objects.in_bulk([row.source for row in open_ones])
    for row in open_ones:
        mark = marks.get(row.source) or HoldingMark(source=row.source, until=row.starts)
        until = min(now, row.last)
        # Cancelling clears `in_slurm` too, but the time up to then was held.
        if not row.in_slurm and row.cancelled_at is None:
            mark.until = until  # its nodes aren't set aside, so that time is nobody's to pay for
            yield mark, None
        elif (
            until == row.last
            or mark.until < month_starts
            or until - mark.until >= timedelta(seconds=settings.METER_SECONDS)
        ):
            use = {"cluster": row.cluster.name, "gpu_model": row.gpu_model, "reservation": row.pk}
            yield (
                mark,
                _slice(mark, row.project, until, Decimal(row.gpus), meter=Meter.BOOKED_GPU_SECONDS, **use),
            )


def _folders(now: datetime, month_starts: datetime) -> Iterator[tuple[HoldingMark, UsageRow | None]]:
    """A folder is taken to have held what it last measured. One that stays as it is has a row a day."""
    folders = {f"folder:{row.pk}": row for row in ProjectFolder.objects.select_related("project", "volume")}
    marks = HoldingMark.objects.in_bulk(folders)
    for source, folder in folders.items():
        mark, row = marks.get(source) or HoldingMark(source=source, until=now), None
        waits = DAY if mark.size == folder.used_bytes else HOUR
        if mark.size and mark.until >= month_starts and now - mark.until < waits:
            continue
        if mark.size:
            gb_hours = Decimal(mark.size) / GIGABYTE / 3600
            row = _slice(
                mark, folder.project, now, gb_hours, meter=Meter.STORAGE_GB_HOURS, model=folder.volume.name
            )
        if mark.size or folder.used_bytes:
            mark.until, mark.size = now, folder.used_bytes
            yield mark, row


@transaction.atomic
def meter_holdings(now: datetime) -> None:
    """Afterwards, the ledger has them all up to the start of this month at least."""
    lock_until_commit("the ledger's holdings")
    month_starts = midnight(month_of(now, settings.BILLING_ZONE), settings.BILLING_ZONE)
    moved = [*_reservations(now, month_starts), *_folders(now, month_starts)]
    UsageRow.objects.bulk_create([row for _, row in moved if row and row.start < row.end], batch_size=500)
    HoldingMark.objects.bulk_create(
        [mark for mark, _ in moved],
        update_conflicts=True,
        update_fields=["until", "size"],
        unique_fields=["source"],
    )
