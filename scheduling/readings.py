"""What a workload's GPUs did while it held them."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db.models import F, Sum
from django.utils import timezone

from federation.actions.sampling import is_fresh
from scheduling.actions.energy import EMULATED_SOURCE, unbooked
from scheduling.models import Attempt, Workload
from scheduling.models.telemetry import AttemptSample, GpuUse
from tenants.models import Meter, UsageRow


@dataclass(frozen=True, slots=True)
class Readings:
    seen_at: datetime | None
    emulated: bool
    watt_hours: Decimal | None
    gpus: list[dict[str, Any]]  # as they are now, the least busy first
    samples: list[AttemptSample]


def readings_of(workload: Workload) -> Readings:
    now = timezone.now()
    uses = list(GpuUse.objects.filter(attempt__workload=workload).annotate(over=F("attempt__ended_at")))
    live = [use for use in uses if not use.over and is_fresh(use.seen_at, settings.GPU_SECONDS, now)]
    gpus = sorted((gpu for use in live for gpu in use.gpus), key=lambda gpu: gpu["utilisation"] or 0)
    ledger = UsageRow.objects.filter(workload=workload.pk, meter=Meter.GPU_WATT_HOURS).order_by()
    booked = dict(ledger.values_list("source").annotate(Sum("quantity")))
    energy = sum([*booked.values(), *map(unbooked, uses)], Decimal())
    samples = AttemptSample.objects.filter(attempt__workload=workload).exclude(
        attempt__aside=Attempt.Aside.INCOMING
    )
    return Readings(
        seen_at=max((use.seen_at for use in uses), default=None),
        emulated=any(use.emulated for use in uses) or any(s.startswith(EMULATED_SOURCE) for s in booked),
        watt_hours=energy or None,
        gpus=gpus,
        samples=list(samples.annotate(number=F("attempt__number")).order_by("at", "attempt")),
    )
