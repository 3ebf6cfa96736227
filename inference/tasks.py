"""Celery's doors. As in `scheduling.tasks`, a message carries no authority, and the scope is lifted here."""

from celery import shared_task
from django.conf import settings
from django_scopes import scopes_disabled

from federation.models import Cluster, Overlay
from inference import pod_output, queues
from inference.actions import inspecting, scaling, tidying
from inference.actions.keys import revoke_orphaned_keys
from inference.actions.metering import keep_ledger
from inference.models import Endpoint, Replica
from inference.site import attending
from inference.site.folders import unread_folders
from scheduling.queues import CONTROL, send, site
from scheduling.tasks import each_alone

TIDYING = (tidying.retire_for_the_offboarded, tidying.show_registered_engines)


def _wake_others() -> None:
    soon = 2 * settings.POLL_SECONDS
    hosts = Replica.objects.filter(ended_at=None).order_by().values_list("workload__cluster__name", flat=True)
    overlaid = Overlay.objects.values_list(
        "cluster__name", flat=True
    )  # an ended replica may have left something
    for name in filter(None, {*hosts.distinct(), *overlaid, *unread_folders().values()}):
        send(queues.ATTEND, site(name), (name,), soon)
    if inspecting.due_for_inspection().exclude(source__startswith="/").exists():
        send(queues.INSPECT, CONTROL, (), soon)


@shared_task(name=queues.TICK)
@scopes_disabled()
def tick() -> None:
    """Find everything that waits, whatever messages were lost."""
    if Endpoint.unscoped.exists():
        each_alone([_wake_others, scaling.scale, keep_ledger, revoke_orphaned_keys, *TIDYING])


@shared_task(name=queues.SCALE)
@scopes_disabled()
def scale() -> None:
    scaling.scale()


@shared_task(name=queues.INSPECT)
@scopes_disabled()
def inspect() -> None:
    inspecting.inspect_on_hub()


@shared_task(name=queues.ATTEND)
@scopes_disabled()
def attend(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        attending.attend(member)


@shared_task(name=queues.READ_POD_OUTPUT)
@scopes_disabled()
def read_pod_output(replica_id: str, offset: int, limit: int, reply_to: str) -> None:
    pod_output.answer(Replica.objects.get(pk=replica_id), offset, limit, reply_to)
