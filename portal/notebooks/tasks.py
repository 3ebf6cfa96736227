"""Celery's doors. As in `scheduling.tasks`, a message carries no authority, and the scope is lifted here."""

from celery import shared_task
from django.conf import settings
from django.core.cache import cache
from django_scopes import scopes_disabled

from federation.models import Cluster
from portal.notebooks import attending
from portal.notebooks.actions import ATTEND, tidy_notebooks
from portal.notebooks.logins import forget_logins
from scheduling.models.notebooks import Notebook
from scheduling.queues import send, site

FORGET_SECONDS = 3600


@shared_task(name="notebooks.tick")
@scopes_disabled()
def tick() -> None:
    live = Notebook.objects.filter(ended_at=None).order_by()
    if clusters := set(live.values_list("workload__cluster__name", flat=True).distinct()):
        for name in filter(None, clusters):
            send(ATTEND, site(name), (name,), 2 * settings.POLL_SECONDS)
        tidy_notebooks()
    if cache.add("due:hub-logins", True, FORGET_SECONDS):
        forget_logins()


@shared_task(name=ATTEND)
@scopes_disabled()
def attend(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        attending.attend(member)
