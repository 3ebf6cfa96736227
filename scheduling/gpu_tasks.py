"""Celery's door to the sweep of GPUs, and the hardware tick's duties towards it."""

from celery import shared_task
from django.conf import settings
from django.core.cache import cache
from django.db.models import Q
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.sampling import KEPT_FOR, thin_samples
from federation.models import Cluster, Machine
from federation.models.samples import MachineSample
from scheduling import queues
from scheduling.actions.energy import UNBOOKED
from scheduling.models.telemetry import AttemptSample, GpuUse
from scheduling.site import sampling
from scheduling.site.watching import due

THIN_SECONDS = 1800


def wake_gpu_sweeps() -> None:
    """A machine with only a BMC is swept too, for its history."""
    silent = Q(metrics_url="", bmc_url="", gpus=[], gpus_error="")
    # A poll sooner, or the tick that falls on the second would find it not yet due.
    every = max(1, settings.GPU_SECONDS - settings.POLL_SECONDS)
    for cluster in Cluster.objects.filter(pk__in=Machine.objects.exclude(silent).values("cluster")):
        if due("gpus", cluster, every):
            queues.send(queues.SWEEP_GPUS, queues.site(cluster.name), (cluster.name,), settings.GPU_SECONDS)


def thin_history() -> None:
    if cache.add("due:thinning", True, THIN_SECONDS):
        now = timezone.now()
        thin_samples(MachineSample, now)
        thin_samples(AttemptSample, now)
        GpuUse.objects.filter(attempt__ended_at__lt=now - KEPT_FOR).exclude(UNBOOKED).delete()


@shared_task(name=queues.SWEEP_GPUS)
@scopes_disabled()
def sweep_gpus(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        sampling.sweep_gpus(member)
