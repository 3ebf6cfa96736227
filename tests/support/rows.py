"""What site workers would record, for tests whose fleet exists only as rows."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from federation.models import Cluster
from scheduling import tasks
from scheduling.actions import states
from scheduling.models import Attempt, Occupancy, Workload


def fresh(workload):
    workload.refresh_from_db()
    return workload


def where(workload):
    """Its open attempt's cluster and model, or None."""
    attempt = workload.attempts.filter(ended_at=None).first()
    return attempt and (attempt.cluster.name, attempt.gpu_model)


def only_on(cluster, customer, /, **fields):
    """Submit it while only one cluster takes work, so that it goes there without naming it."""
    Cluster.objects.exclude(name=cluster).update(membership="cordoned")
    workload = customer.submit(**fields)
    Cluster.objects.update(membership="open")
    return workload


def _occupy(cluster):
    holdings = [
        [node, len(indexes), 1, 1000, attempt.workload.tier, started, started + 60 * attempt.workload.minutes]
        for attempt in Attempt.objects.filter(cluster=cluster, ended_at=None, started_at__isnull=False)
        for started in [attempt.started_at.timestamp()]
        for node, indexes in attempt.held.items()
    ]
    Occupancy.objects.update_or_create(cluster=cluster, defaults={"holdings": holdings})


@transaction.atomic
def send(workload):
    (attempt,) = states.locked_attempts([workload.attempts.last().pk])
    sent = {"slurm_job_id": attempt.pk, "sent_at": timezone.now(), "unix_user": "someone"}
    states.show_attempt(attempt, Attempt.State.QUEUED, "Waiting for resources to come free.", **sent)
    return attempt


@transaction.atomic
def run(workload, *, ago=timedelta(hours=1)):
    """On the first node of its pool that has room."""
    attempt = send(workload)
    others = Attempt.objects.filter(cluster=attempt.cluster, ended_at=None)
    for node in attempt.cluster.nodes.filter(gpu_model=attempt.gpu_model):
        free = sorted(set(range(node.gpus)).difference(*(other.held.get(node.name, ()) for other in others)))
        if len(free) >= attempt.gpus:
            break
    held = {"held": {node.name: free[: attempt.gpus]}, "gpus_held": attempt.gpus, "units_held": attempt.units}
    held["nodes"] = [node.name]
    states.show_attempt(
        attempt, Attempt.State.RUNNING, "", started_at=timezone.now() - ago, waiting=0, **held
    )
    _occupy(attempt.cluster)
    return fresh(workload)


@transaction.atomic
def end(workload, cause=""):
    (attempt,) = states.locked_attempts([workload.attempts.last().pk])
    states.end_attempt(attempt, cause, "")
    _occupy(attempt.cluster)
    return fresh(workload)


def waited(workload, **how_long):
    Workload.objects.filter(pk=workload.pk).update(created_at=timezone.now() - timedelta(**how_long))


def lose(*names):
    """They have been silent for an hour, while the rest have been answering."""
    now, long_ago = timezone.now(), timezone.now() - timedelta(hours=1)
    Cluster.objects.filter(state="online").update(heard_since=long_ago, last_seen_at=now)
    Cluster.objects.filter(name__in=names).update(last_seen_at=long_ago)
    tasks.sweep()
