"""The one place where attempts and workloads change state. Callers hold the workload's row lock."""

from collections.abc import Iterable
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from federation.models import Cluster
from scheduling.models import Attempt, Cause, Reservation, Workload
from scheduling.signals import workloads_changed
from tenants.webhooks.events import Event, emit

MOST_NODE_FAILURES = 3
ENDINGS = {"": Workload.State.SUCCEEDED, Cause.CANCELLED: Workload.State.CANCELLED}
ATTEMPT_ENDINGS = {
    "": Attempt.State.SUCCEEDED,
    Cause.CANCELLED: Attempt.State.CANCELLED,
    Cause.PREEMPTED: Attempt.State.PREEMPTED,
    Cause.CLUSTER_LOST: Attempt.State.SUPERSEDED,
    Cause.MOVED: Attempt.State.MOVED,
}
MOVED_ON = "Its work went on in the next attempt."
LOAN_IS_OVER = "The reservation that it borrowed is over."


def locked(workloads: QuerySet[Workload], *, skip: bool = False) -> QuerySet[Workload]:
    """Always in the order of their ids, so that two batches can't deadlock."""
    with_relations = workloads.prefetch_related("project__tenant", "user", "cluster", "state_volume")
    return with_relations.select_for_update(of=("self",), no_key=True, skip_locked=skip).order_by("pk")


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


def _tell_webhooks(workload: Workload) -> None:
    if workload.ended_at or workload.state == Workload.State.RUNNING or workload.unplaced:
        news = "ended" if workload.ended_at else "requeued" if workload.unplaced else "running"
        facts = {name: getattr(workload, name) for name in ("id", "name", "state", "reason", "exit_code")}
        emit([Event(f"workload.{news}", workload.project.tenant, facts | {"project": workload.project.slug})])


def update(row: Workload | Attempt, **values: object) -> bool:
    """Write only what differs. Returns whether anything did."""
    differing = [name for name, value in values.items() if getattr(row, name) != value]
    for name in differing:
        setattr(row, name, values[name])
    if differing:
        row.save(update_fields=differing)
    if isinstance(row, Workload) and "state" in differing:
        _tell_webhooks(row)
    return bool(differing)


def _progress(attempt: Attempt) -> dict[str, object]:
    progress: dict[str, object] = {"slurm_job_id": attempt.slurm_job_id}
    if attempt.started_at:
        progress |= {"ran_on_id": attempt.cluster_id, "ran_on_model": attempt.gpu_model}
        progress |= {"started_at": attempt.workload.started_at or attempt.started_at}
    return progress | ({"estimated_start": None} if attempt.state == Attempt.State.RUNNING else {})


def show_attempt(attempt: Attempt, state: Attempt.State, reason: str, **details: object) -> None:
    """Record how an unfinished attempt stands. Its workload stands the same."""
    if attempt.ended_at:
        update(attempt, **details)  # it was superseded while sbatch was answering
        return
    update(attempt, state=state, reason=reason, **details)
    if not attempt.aside:
        show_workload(attempt)


def show_workload(attempt: Attempt) -> None:
    """As the unfinished attempt that stands for it."""
    workload = attempt.workload
    state, reason = attempt.state, attempt.reason
    if workload.moving and state != Attempt.State.UNKNOWN:
        state, reason = Workload.State.MOVING, workload.reason
    update(
        workload,
        state=state,
        reason=f"Being cancelled by {workload.cancelled_by}." if workload.cancelled_by else reason,
        **_progress(attempt),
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
        estimated_start=None,
        ended_at=ended_at,
    )


def _restarts(attempt: Attempt) -> bool:
    saves = attempt.workload.movable in Workload.SAVING
    if attempt.cause == Cause.CLUSTER_LOST or (saves and attempt.cause == Cause.PREEMPTED):
        return True
    if attempt.workload.restart != Workload.Restart.MOORAGE:
        return False
    if attempt.cause == Cause.NODE_FAILURE:
        return attempt.workload.attempts.filter(cause=Cause.NODE_FAILURE).count() < MOST_NODE_FAILURES
    return attempt.cause == Cause.PREEMPTED


def _true_ending(attempt: Attempt, cause: str, reason: str) -> tuple[str, str]:
    """To Slurm, an eviction is a cancellation, and the end of a reservation is a time limit."""
    if attempt.aside == Attempt.Aside.OUTGOING and cause != Cause.CLUSTER_LOST:
        return Cause.MOVED, MOVED_ON
    stopped = cause == Cause.CANCELLED or (cause == Cause.PREEMPTED and attempt.warned)
    if stopped and attempt.evicted and not attempt.workload.cancelled_by:
        return Cause.PREEMPTED, attempt.evicted
    over = Reservation.objects.filter(pk=attempt.reservation, ends__lte=timezone.now())
    if cause == Cause.TIME_LIMIT and attempt.borrowing and over.exists():
        return Cause.PREEMPTED, LOAN_IS_OVER
    if cause == Cause.TIME_LIMIT and attempt.workload.kind == Workload.Kind.LOAN:
        return "", "The loan ran for all of its time."
    return cause, reason


def end_attempt(attempt: Attempt, cause: str, reason: str, **details: object) -> None:
    """An empty cause means success. The workload ends too, unless it goes back to the global queue."""
    workload = attempt.workload
    if attempt.ended_at:
        return
    cause, reason = _true_ending(attempt, cause, reason)
    started = attempt.started_at or details.get("started_at")
    if recalled := cause == Cause.CANCELLED and attempt.recalled and not started:
        reason = f"It was taken back from {workload.cluster} before it started."
    state = ATTEMPT_ENDINGS.get(cause, Attempt.State.FAILED)
    details = {
        "ended_at": timezone.now(),
        "held": {},
        "gpus_held": 0,
        "units_held": 0,
        "waiting": 0,
    } | details
    update(attempt, state=state, cause=cause, reason=reason, **details)
    if not (attempt.aside or workload.moving):
        settle(attempt, again=reason if recalled else "")


def settle(attempt: Attempt, *, again: str = "") -> None:
    """Draw the consequence of an attempt's end. With `again`, it runs again whatever the cause, for that."""
    workload, cause, reason = attempt.workload, attempt.cause, attempt.reason
    update(workload, **_progress(attempt))
    if (cause or again) and workload.cancelled_by:
        cause, reason = Cause.CANCELLED, f"Cancelled by {workload.cancelled_by}."
    elif again or _restarts(attempt):
        update(
            workload,
            state=Workload.State.QUEUED,
            unplaced=True,
            cluster=None,
            slurm_job_id=None,
            failing_over=workload.failing_over or cause == Cause.CLUSTER_LOST,
            reason=again or f"{reason} It will run again.",
        )
        return
    end_workload(workload, cause, reason, attempt.exit_code, attempt.ended_at)


@transaction.atomic
def doubt_work_on_silent_clusters() -> None:
    """Silence says nothing about a job: it may be running, or over."""
    sent = Attempt.objects.filter(ended_at=None).exclude(slurm_job_id=None, remote_id="")
    silent = sent.exclude(cluster__state=Cluster.State.ONLINE).exclude(state=Attempt.State.UNKNOWN)
    ids = list(silent.values_list("pk", flat=True))
    attempts = [attempt for attempt in locked_attempts(ids) if attempt.ended_at is None] if ids else []
    for attempt in attempts:
        show_attempt(attempt, Attempt.State.UNKNOWN, f"{attempt.cluster} is not answering.")
    announce(attempt.workload for attempt in attempts)
