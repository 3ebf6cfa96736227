"""Celery's door to a cluster's BMCs. As in `scheduling.tasks`, a message carries no authority."""

from celery import shared_task
from celery.signals import worker_shutdown
from django_scopes import scopes_disabled

from federation.bmcs import close_bmcs
from federation.models import Cluster
from scheduling import queues
from scheduling.site import polling


@shared_task(name=queues.SWEEP_BMCS)
@scopes_disabled()
def sweep_bmcs(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        polling.sweep_bmcs(member)


@worker_shutdown.connect
def log_out_of_bmcs(**ignored: object) -> None:
    close_bmcs()
