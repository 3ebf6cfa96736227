"""Imported accounting and checks of the ledger, for tests that need some of each."""

from datetime import timedelta
from io import BytesIO

from django.utils import timezone

from billing.actions.history_imports import import_sacct
from billing.models.history import LedgerCheck, LedgerDifference, SlurmAccount


def load(staff, data, cluster="hq", **options):
    return import_sacct(
        staff, BytesIO(data.encode() if isinstance(data, str) else data).read, cluster, **options
    )


def grow_history(staff, customer, cluster, text):
    header = "JobID|Start|End|AllocTRES|Account"
    load(staff, f"{header}\n1|2019-01-01T10:00:00|2019-01-01T11:00:00|gres/gpu=1|{text}\n", cluster.name)
    now = timezone.now()
    check = LedgerCheck.objects.create(cluster=cluster, state="failed", error=text, finished_at=now)
    difference = LedgerDifference.objects.create(
        cluster=cluster,
        source=text,
        tenant=customer.tenant,
        project=text[:40],
        slurm_job_id=1,
        meter="gpu_seconds",
        in_ledger=1,
        in_slurm=2,
        start=now - timedelta(hours=1),
        end=now,
    )
    return SlurmAccount.objects.get(cluster=cluster, name=text), check, difference
