"""Applying requests to evict jobs: the warning, the grace time, and then the stop."""

from collections.abc import Sequence
from datetime import UTC, datetime

from django.db import transaction
from django.utils import timezone

from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.records import Job, JobState
from scheduling.actions import states
from scheduling.actions.evicting import grace_of, stop_evicted
from scheduling.actions.stopping import give_order
from scheduling.models import Attempt, Workload
from scheduling.moves.scripts import Signal, signal_of
from scheduling.reading.terms import tier_times
from scheduling.site.diagnosing import mark_of
from scheduling.site.halting import open_attempts
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.actions.requests import finish_request
from tenants.models import ChangeRequest

TO_ITS_STEPS = Signal("TERM", batch=False)


def _signal(attempt: Attempt) -> Signal:
    """As Slurm's own preemption would send."""
    workload = attempt.workload
    signal = signal_of(Submission(**workload.submission).spec()) if workload.submission else Signal()
    return signal if signal.own or workload.movable in Workload.SAVING else TO_ITS_STEPS


@transaction.atomic
def _tell_to_leave(rule: Actor, attempt: Attempt) -> None:
    """Or it would spend its grace time waiting for a move."""
    (fresh,) = states.locked_attempts([attempt.pk])
    if not (fresh.ended_at or fresh.workload.moving):
        give_order(rule, fresh, Attempt.Order.LEAVE)


def _warn(rule: Actor, slurm: Slurm, attempt: Attempt, jobs: Sequence[Job]) -> float:
    """Returns when the last of them was warned."""
    signal, account = _signal(attempt), attempt.workload.project.slurm_account
    warned: dict[tuple[int, ...], float | None] = {
        (job_id, started): at for job_id, started, at in attempt.warned
    }

    def note(job: Job, at: float | None) -> None:
        warned[*mark_of(job)] = at
        states.update(attempt, warned=[[*mark, at] for mark, at in warned.items()])

    for job in jobs:
        if not warned.get((*mark_of(job),)):
            note(job, None)  # first, so that its exit can't be taken for the end of its work
            name = attempt.job_name(job.array_task)
            slurm.signal(account, name, signal.name, batch=signal.batch, may_requeue=False)
            if attempt.workload.movable == Workload.Movable.HANDOFF:
                _tell_to_leave(rule, attempt)
            note(job, timezone.now().timestamp())
    return max((warned[*mark_of(job)] or 0 for job in jobs), default=0)


def _has_left(attempt: Attempt, job: Job, request: ChangeRequest) -> bool:
    """It heeded this request's warning, and has been requeued. Its next run is no part of the eviction."""
    return attempt.workload.restart == Workload.Restart.SLURM and any(
        job_id == job.id and [job_id, started] != mark_of(job) and (at or 0) >= request.created_at.timestamp()
        for job_id, started, at in attempt.warned
    )


def evict_jobs(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    listing, times = slurm.jobs(), tier_times()
    for request, attempt in open_attempts(cluster, batch).items():
        whole, account = attempt.job_name(None) in request.changes, attempt.workload.project.slurm_account
        jobs = [
            job
            for job in listing
            if (job.root_id, job.account) == (attempt.slurm_job_id, account) and not job.state.ended
            if whole or attempt.job_name(job.array_task) in request.changes
        ]
        attempt.refresh_from_db(fields=["warned"])
        jobs = [job for job in jobs if not _has_left(attempt, job, request)]
        rule = Actor(rule=request.rule)
        warned_at = _warn(rule, slurm, attempt, [job for job in jobs if job.state == JobState.RUNNING])
        ends = datetime.fromtimestamp(warned_at + grace_of(attempt, times), UTC)
        if not jobs:
            finish_request(request, "The job has ended")
        elif timezone.now() < ends:
            ChangeRequest.objects.filter(pk=request.pk).update(
                state=ChangeRequest.State.APPROVED, not_before=ends, result="Warned, and in its grace time"
            )
        else:
            with transaction.atomic():
                tasks = [None] if whole else [job.array_task for job in jobs]
                stop_evicted(rule, attempt, tasks)
                finish_request(request, "Its grace time is over")
