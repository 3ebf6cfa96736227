"""The ledger's checks against Slurm."""

from celery import shared_task
from django.utils import timezone
from django_scopes import scopes_disabled

from billing.actions import history_checks
from federation.models import Cluster


@shared_task(name="billing.tend_ledger_checks")
@scopes_disabled()
def tend_ledger_checks() -> None:
    history_checks.tend_checks(timezone.now())


@shared_task(name=history_checks.RUN_CHECKS)
@scopes_disabled()
def run_ledger_checks(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        history_checks.run_checks(member)
