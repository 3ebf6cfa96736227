"""Writing to the ledger what workloads' GPUs have drawn."""

from datetime import timedelta
from decimal import Decimal

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from scheduling.models import Workload
from scheduling.models.telemetry import GpuUse
from tenants.ledger import PRECISION
from tenants.models import Affiliation, Meter, UsageRow

EMULATED_SOURCE = "emulated-energy"
AT_A_TIME = 1000
UNBOOKED = Q(watt_hours__gt=F("booked_watt_hours"))


def _exactly(watt_hours: float) -> Decimal:
    return Decimal(watt_hours).quantize(PRECISION)


def unbooked(use: GpuUse) -> Decimal:
    return _exactly(use.watt_hours) - _exactly(use.booked_watt_hours)


def _row(use: GpuUse, institutions: dict[tuple[int, int | None], str]) -> UsageRow:
    attempt, workload = use.attempt, use.attempt.workload
    source = f"{EMULATED_SOURCE if use.emulated else 'energy'}:{attempt}"
    return UsageRow(
        key=f"{source}:{use.seen_at.timestamp():.6f}",
        source=source,
        tenant_id=workload.project.tenant_id,
        project=workload.project.slug,
        user=workload.user.email if workload.user else attempt.unix_user,
        institution=institutions.get((workload.project.tenant_id, workload.user_id), ""),
        workload=workload.pk,
        cluster=attempt.cluster.name,
        slurm_job_id=attempt.slurm_job_id,
        tier=workload.tier,
        gpu_model=attempt.gpu_model,
        dedicated=workload.kept and workload.kind in (Workload.Kind.REPLICA, Workload.Kind.SERVICE),
        meter=Meter.GPU_WATT_HOURS,
        quantity=unbooked(use),
        start=use.booked_until,
        end=use.seen_at,
    )


@transaction.atomic
def book_energy() -> None:
    """A row for each attempt as each hour turns, and one when it ends."""
    hour = timezone.now().replace(minute=0, second=0, microsecond=0)
    over = Q(attempt__ended_at__isnull=False)
    # The first reading of an hour closes the last. Should none come, the next hour does.
    turned = Q(booked_until__lt=hour) & (Q(seen_at__gte=hour) | Q(seen_at__lt=hour - timedelta(hours=1)))
    due = GpuUse.objects.filter(UNBOOKED, over | turned).select_for_update(of=("self",), skip_locked=True)
    related = due.select_related("attempt__cluster", "attempt__workload__project", "attempt__workload__user")
    uses = list(related.defer("gpus", "attempt__verdicts", "attempt__workload__submission")[:AT_A_TIME])
    if not uses:
        return
    affiliations = Affiliation.objects.filter(
        user__in={use.attempt.workload.user_id for use in uses} - {None}
    )
    institutions: dict[tuple[int, int | None], str] = {
        (tenant, user): slug
        for tenant, user, slug in affiliations.values_list("tenant", "user", "institution__slug")
    }
    UsageRow.objects.bulk_create([_row(use, institutions) for use in uses], ignore_conflicts=True)
    GpuUse.objects.filter(pk__in=[use.pk for use in uses]).update(
        booked_watt_hours=F("watt_hours"), booked_until=F("seen_at")
    )
