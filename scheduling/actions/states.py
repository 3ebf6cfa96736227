"""The one place where attempts and workloads change state. Callers hold the workload's row lock."""

from collections.abc import Iterable
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from federation.models import Cluster
from scheduling.models import Attempt, Cause, Workload
from scheduling.signals import workloads_changed

MOST_NODE_FAILURES = 3
ENDINGS = {"": Workload.State.SUCCEEDED, Cause.CANCELLED: Workload.State.CANCELLED}


def locked(workloads: QuerySet[Workload]) -> QuerySet[Workload]:
    """Always in the order of their ids, so that two batches can't deadlock."""
    with_relations = workloads.prefetch_related("project__tenant", "user", "wanted_cluster", "cluster")
    return with_relations.select_for_update(of=("self",), no_key=True).order_by("pk")


def locked_attempts(ids: Iterable[int]) -> list[Attempt]:
    """The attempts as they stand once their workloads are locked."""
    attempts = Attempt.objects.filter(pk__in=list(ids))
    workloads = {w.pk: w for w in locked(Workload.objects.filter(pk__in=attempts.values("workload")))}
    fresh = list(attempts)
    for attempt in fresh:
        attempt.workload = workloads[attempt.workload_id]
    return fresh


def announce(workloads: Iterable[Workload]) -> None:
    if tenant_ids := {workload.project.tenant_id for workload in workloads}:
        workloads_changed.send(Workload, tenant_ids=tenant_ids)


def update(row: Workload | Attempt, **values: object) -> bool:
    """Write only what differs. Returns whether anything did."""
    differing = [name for name, value in values.items() if getattr(row, name) != value]
    for name in differing:
        setattr(row, name, values[name])
    if differing:
        row.save(update_fields=differing)
    return bool(differing)


def show_attempt(attempt: Attempt, state: Attempt.State, reason: str, **details: object) -> None:
    """Record how an unfinished attempt stands. Its workload stands the same."""
    update(attempt, state=state, reason=reason, **details)
    workload = attempt.workload
    update(
        workload,
        state=state.value,
        reason=f"Being cancelled by {workload.cancelled_by}." if workload.cancelled_by else reason,
        slurm_job_id=attempt.slurm_job_id,
        started_at=workload.started_at or attempt.started_at,
    )


def end_workload(
    workload: Workload, cause: str, reason: str, exit_code: int | None = None, at: datetime | None = None
) -> None:
    state = (
        Workload.State.CANCELLED if cause == Cause.DEPENDENCY else ENDINGS.get(cause, Workload.State.FAILED)
    )
    ended_at = at or timezone.now()
    update(
        workload,
        state=state,
        cause=cause,
        reason=reason,
        exit_code=exit_code,
        unplaced=False,
        ended_at=ended_at,
    )


def _restarts(attempt: Attempt) -> bool:
    if attempt.workload.restart != Workload.Restart.MOORAGE:
        return False
    if attempt.cause == Cause.NODE_FAILURE:
        return attempt.workload.attempts.filter(cause=Cause.NODE_FAILURE).count() < MOST_NODE_FAILURES
    return attempt.cause == Cause.PREEMPTED


def end_attempt(attempt: Attempt, cause: str, reason: str, **details: object) -> None:
    """An empty cause means success. The workload ends too, unless Moorage is to run it again."""
    workload = attempt.workload
    if cause == Cause.CANCELLED and attempt.evicted and not workload.cancelled_by:
        cause, reason = Cause.PREEMPTED, "It was stopped because the contract no longer reserves its GPUs."
    recalled = (
        cause == Cause.CANCELLED
        and attempt.recalled
        and not (attempt.started_at or details.get("started_at"))
    )
    if recalled:
        reason = f"It was taken back from {workload.cluster} before it started."
    state = Attempt.State.PREEMPTED if cause == Cause.PREEMPTED else ENDINGS.get(cause, Attempt.State.FAILED)
    details = {"ended_at": timezone.now(), "held": {}, "gpus_held": 0} | details
    update(attempt, state=state.value, cause=cause, reason=reason, **details)
    update(workload, slurm_job_id=attempt.slurm_job_id, started_at=workload.started_at or attempt.started_at)

    if cause and workload.cancelled_by:
        cause, reason = Cause.CANCELLED, f"Cancelled by {workload.cancelled_by}."
    elif recalled:
        update(
            workload,
            state=Workload.State.QUEUED,
            unplaced=True,
            cluster=None,
            slurm_job_id=None,
            reason=reason,
        )
        return
    elif _restarts(attempt):
        # Its folder and its log are on this cluster.
        waiting = {"state": Workload.State.QUEUED, "unplaced": True, "slurm_job_id": None}
        update(workload, **waiting, reason=f"{reason} It will run again.", wanted_cluster=workload.cluster)
        return
    end_workload(workload, cause, reason, attempt.exit_code, attempt.ended_at)


@transaction.atomic
def doubt_work_on_silent_clusters() -> None:
    """Silence says nothing about a job: it may be running, or over."""
    sent = Attempt.objects.filter(ended_at=None, slurm_job_id__isnull=False)
    silent = sent.exclude(cluster__state=Cluster.State.ONLINE).exclude(state=Attempt.State.UNKNOWN)
    ids = list(silent.values_list("pk", flat=True))
    attempts = [attempt for attempt in locked_attempts(ids) if attempt.ended_at is None] if ids else []
    for attempt in attempts:
        show_attempt(attempt, Attempt.State.UNKNOWN, f"{attempt.workload.cluster} is not answering.")
    announce(attempt.workload for attempt in attempts)
