"""Taking work off a cluster that has been given up."""

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from federation.models import Cluster
from scheduling.actions import states
from scheduling.models import Attempt, Cause, Workload
from scheduling.reading.queue import may_fail_over
from tenants.access import Actor
from tenants.actions import audit

FAILOVER = Actor(rule="work leaves a cluster that is lost")


def supersede(attempt: Attempt) -> None:
    """Its job may still be running. It is cancelled, and billed up to the last contact, when that returns."""
    workload, cluster = attempt.workload, attempt.cluster
    audit.record(FAILOVER, "workload.failover", workload, workload.project.tenant, cluster=cluster.name)
    states.end_attempt(attempt, Cause.CLUSTER_LOST, f"{cluster} was lost.", billed_until=cluster.last_seen_at)


def _outlook(attempt: Attempt) -> str:
    lost, workload = f"{attempt.cluster} is lost", attempt.workload
    if may_fail_over(workload):
        return f"{lost}. It will start elsewhere if it can."
    if workload.origin == Workload.Origin.DIRECT:
        return f"{lost}. It was sent straight to Slurm, so Moorage can't run it elsewhere."
    return f"{lost}. It may still be running there, and may not run twice, so it waits."


@transaction.atomic
def leave_lost_clusters() -> None:
    """What was never sent is placed again, and what nobody wants is let go. Cycles move the rest."""
    stranded = Attempt.objects.filter(ended_at=None, cluster__given_up_at__isnull=False)
    unsent = Q(sent_at=None) & (
        Q(workload__wanted_cluster=None) | ~Q(workload__failover=Workload.Failover.NEVER)
    )
    untold = Q(sent_at__isnull=False) & ~Q(reason__contains=" is lost. ")
    due = stranded.filter((unsent & Q(workload__reservation=None)) | untold | ~Q(workload__cancelled_by=""))
    ids = list(due.values_list("pk", flat=True))
    attempts = (
        [a for a in states.locked_attempts(ids) if not a.ended_at and a.cluster.given_up_at] if ids else []
    )
    for attempt in attempts:
        if attempt.workload.cancelled_by or attempt.sent_at is None:
            supersede(attempt)
        else:
            states.show_attempt(attempt, Attempt.State.UNKNOWN, _outlook(attempt))
    states.announce(attempt.workload for attempt in attempts)


def forget_failovers() -> None:
    """Once the cluster that a workload left is back, its own request counts again in full."""
    still_away = Q(cluster__given_up_at__isnull=False) | Q(cluster__membership=Cluster.Membership.REMOVED)
    fled = Attempt.objects.filter(still_away, workload=OuterRef("pk"), state=Attempt.State.SUPERSEDED)
    with transaction.atomic():
        for workload in states.locked(
            Workload.objects.filter(~Exists(fled), ended_at=None, failing_over=True)
        ):
            states.update(workload, failing_over=False)
