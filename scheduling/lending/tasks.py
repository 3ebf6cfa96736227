"""Celery's doors to the overlays. As in `scheduling.tasks`, a message carries no authority."""

from celery import shared_task
from django.conf import settings
from django.core.cache import cache
from django_scopes import scopes_disabled

from federation.models import Cluster, Overlay
from scheduling import queues
from scheduling.lending import kubeconfigs, tending
from scheduling.site.watching import due

LOOK_POLLS = 6  # how often the site worker of a cluster without an overlay reads its access file for one


@shared_task(name=queues.TICK_OVERLAYS)
@scopes_disabled()
def tick_overlays() -> None:
    known = set(Overlay.objects.values_list("cluster", flat=True))
    for cluster in Cluster.objects.all():
        if cluster.pk in known or due("overlay", cluster, LOOK_POLLS * settings.POLL_SECONDS):
            name = cluster.name
            queues.send(queues.TEND_OVERLAY, queues.site(name), (name,), 2 * settings.POLL_SECONDS)
    if cache.add("due:kubeconfigs", True, 300):
        kubeconfigs.forget_old_orders()


@shared_task(name=queues.TEND_OVERLAY)
@scopes_disabled()
def tend_overlay(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        tending.tend_overlay(member)


@shared_task(name=queues.ISSUE_KUBECONFIG)
@scopes_disabled()
def issue_kubeconfig(cluster: str, order_id: int) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        kubeconfigs.issue_kubeconfig(member, order_id)
