"""Taking a cluster out of the pool, by degrees. It is here because work and commitments have a say."""

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from federation.actions.clusters import forget_cluster, set_membership
from federation.models import Cluster
from scheduling.actions import states
from scheduling.actions.contracts import CAPACITY_LOCK
from scheduling.actions.drafting import need_of
from scheduling.actions.stopping import request_recall
from scheduling.fleet import Fleet
from scheduling.models import Attempt, Cause, ClusterPolicy, Commitment, Workload
from tenants.access import Actor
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


@transaction.atomic
def remove_cluster(actor: Actor, cluster: Cluster, reason: str, *, force: bool = False) -> None:
    """Its site worker takes Moorage's policy off it first. `force` is for a cluster that is gone for good."""
    actor.require_staff()
    lock_until_commit(CAPACITY_LOCK)
    cluster.refresh_from_db()
    _refuse_if_promised(cluster)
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
    unfinished = Attempt.objects.filter(cluster=cluster, ended_at=None).values_list("pk", flat=True)
    attempts = [attempt for attempt in states.locked_attempts(unfinished) if attempt.ended_at is None]
    for attempt in attempts:
        states.end_attempt(attempt, Cause.CLUSTER_REMOVED, why)
    stranded = list(states.locked(Workload.objects.filter(unplaced=True, wanted_cluster=cluster)))
    for workload in stranded:
        states.end_workload(workload, Cause.CLUSTER_REMOVED, why)
    states.announce([*stranded, *(attempt.workload for attempt in attempts)])
    unanswered = ChangeRequest.objects.filter(cluster=cluster.name, state__in=ChangeRequest.OPEN)
    unanswered.update(state=ChangeRequest.State.REJECTED, result=why, finished_at=timezone.now())
    ClusterPolicy.objects.filter(cluster=cluster).delete()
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
        workload__origin=Workload.Origin.MOORAGE,
        workload__wanted_cluster=None,
        workload__cancelled_by="",
    )
    # One of an array's tasks could start while the rest were being recalled, and would then run twice.
    ids = list(waiting.filter(Q(workload__array="") | Q(sent_at=None)).values_list("pk", flat=True))
    if not ids:
        return
    fleet, recalled = Fleet(timezone.now()), []
    for attempt in states.locked_attempts(ids):
        workload = attempt.workload
        verdicts = fleet.choose(workload.project.tenant, need_of(workload)).verdicts
        elsewhere = any(verdict.fits and fleet.clusters[verdict.cluster].takes_work for verdict in verdicts)
        if not elsewhere or attempt.ended_at or attempt.started_at or (workload.array and attempt.sent_at):
            continue
        states.update(attempt, recalled=True)
        if attempt.sent_at is None:
            states.end_attempt(attempt, Cause.CANCELLED, "")
        else:
            request_recall(DRAINING, attempt)
        recalled.append(workload)
    states.announce(recalled)
