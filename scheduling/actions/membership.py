"""Taking a cluster out of the pool, by degrees. It is here because work and commitments have a say."""

from django.db import transaction
from django.utils import timezone

from federation.actions.clusters import forget_cluster, require_reason, set_membership
from federation.models import Cluster
from scheduling.actions import states
from scheduling.actions.contracts import CAPACITY_LOCK
from scheduling.actions.stopping import recall
from scheduling.models import (
    Attempt,
    Cause,
    ClusterPolicy,
    Commitment,
    Maintenance,
    Occupancy,
    Reservation,
    Workload,
)
from scheduling.models.reservations import unfinished
from scheduling.placement.routes import Routes
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue, may_be_recalled, may_fail_over
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest

DRAINING = Actor(rule="waiting work leaves a cluster that is draining")


def _refuse_if_promised(cluster: Cluster) -> None:
    promised = Commitment.objects.filter(cluster=cluster, ends__gt=timezone.now()).select_related(
        "contract__tenant"
    )
    if contracts := sorted({f"{row.contract} of {row.contract.tenant.slug}" for row in promised}):
        raise Conflict(
            f"GPUs on {cluster} are reserved by {', '.join(contracts)}. Amend to name another cluster."
        )
    if booked := Reservation.objects.filter(unfinished(timezone.now()), cluster=cluster):
        raise Conflict(f"GPUs on {cluster} are booked by {', '.join(map(str, booked))}. Cancel those first.")


@transaction.atomic
def remove_cluster(actor: Actor, cluster: Cluster, reason: str, *, force: bool = False) -> None:
    """Its site worker takes Moorage's policy off it first. `force` is for a cluster that is gone for good."""
    actor.require_staff()
    lock_until_commit(CAPACITY_LOCK)
    cluster.refresh_from_db(from_queryset=Cluster.including_removed.select_for_update(no_key=True))
    _refuse_if_promised(cluster)
    if cluster.observed:  # nothing on it is Moorage's
        require_reason(reason)
        audit.record(actor, "cluster.leaving", cluster, None, reason=reason)
        finish_removal(actor, cluster)
        return
    if force and cluster.state != Cluster.State.LOST and cluster.last_seen_at:
        raise Conflict(
            f"{cluster} isn't lost, and may still be running work. Drain it and remove it without force."
        )
    if not force:
        if cluster.membership != Cluster.Membership.DRAINING:
            raise Conflict(
                f"{cluster} is {cluster.membership}. Only a cluster that is draining can be removed."
            )
        if count := Attempt.objects.filter(cluster=cluster, ended_at=None).count():
            raise Conflict(f"{cluster} still has workloads ({count}). Wait for them, or cancel them.")
    if cluster.membership != Cluster.Membership.LEAVING:
        set_membership(actor, cluster, Cluster.Membership.LEAVING, reason)
    if force:
        finish_removal(actor, cluster)


@transaction.atomic
def finish_removal(actor: Actor, cluster: Cluster) -> None:
    """Its workloads and usage stay on record."""
    why = f"{cluster} was removed."
    left = Attempt.objects.filter(cluster=cluster, ended_at=None).values_list("pk", flat=True)
    attempts = [attempt for attempt in states.locked_attempts(left) if attempt.ended_at is None]
    for attempt in attempts:
        cause = Cause.CLUSTER_LOST if may_fail_over(attempt.workload) else Cause.CLUSTER_REMOVED
        states.end_attempt(attempt, cause, why)
    bound = Workload.objects.filter(unplaced=True, wanted_cluster=cluster, failing_over=False)
    stranded = list(states.locked(bound))
    for workload in stranded:
        states.end_workload(workload, Cause.CLUSTER_REMOVED, why)
    states.announce([*stranded, *(attempt.workload for attempt in attempts)])
    unanswered = ChangeRequest.objects.filter(cluster=cluster.name, state__in=ChangeRequest.OPEN)
    unanswered.update(state=ChangeRequest.State.REJECTED, result=why, finished_at=timezone.now())
    ClusterPolicy.objects.filter(cluster=cluster).delete()
    Occupancy.objects.filter(cluster=cluster).delete()
    Maintenance.objects.filter(unfinished(timezone.now()), cluster=cluster).update(
        cancelled_at=timezone.now()
    )
    forget_cluster(actor, cluster)


@transaction.atomic
def recall_from_draining_clusters() -> None:
    """Work that hasn't started, and that another cluster can take, goes back to the global queue."""
    waiting = Attempt.objects.filter(
        cluster__membership=Cluster.Membership.DRAINING,
        ended_at=None,
        started_at=None,
        state=Attempt.State.QUEUED,
        recalled=False,
        relieves=None,
        workload__moving=False,
        workload__origin=Workload.Origin.MOORAGE,
        workload__wanted_cluster=None,
    )
    if not (ids := list(waiting.values_list("pk", flat=True))):
        return
    attempts = [a for a in states.locked_attempts(ids) if a.ended_at is None and may_be_recalled(a)]
    queue = Queue(
        Fleet(timezone.now()), {attempt.workload.project for attempt in attempts}, global_queue=False
    )
    routes, recalled = Routes(queue.fleet.pools), []
    for attempt in attempts:
        job = queue.job_of(attempt.workload)
        pools = (pool for route in routes.of(job.need, job.owner) for pool, _ in route.options)
        if any(pool.online and not pool.closed for pool in pools):
            recall(DRAINING, attempt)
            recalled.append(attempt.workload)
    states.announce(recalled)
