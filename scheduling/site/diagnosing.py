"""Endings that Slurm records as something other than what they were."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from signal import SIGKILL

from django.db import transaction

from federation.slurm.attending import Visit
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from federation.slurm.records import Job, JobState
from scheduling.actions import states
from scheduling.actions.stopping import request_requeue
from scheduling.models import Attempt, Workload
from scheduling.site.ordering import SIGNALLED, visit
from scheduling.submission import Submission
from tenants.access import Actor

LATE_SAVES = timedelta(minutes=30)
INTERRUPTION = Actor(rule="a preempted job runs again, even if it exited during its grace time")


def mark_of(job: Job) -> list[int]:
    """Tells one run from another of the same job."""
    return [job.id, int(job.started.timestamp()) if job.started else 0]


def _heard_the_warning(slurm: Slurm, attempt: Attempt, job: Job) -> bool:
    """It goes to a job that asked for a signal, and otherwise to its steps. Any other job just finished."""
    if attempt.workload.movable in Workload.SAVING:
        return True
    submission = attempt.workload.submission
    options = Submission(**submission).spec().options if submission else ()
    try:
        return any(option.startswith("--signal=") for option in options) or slurm.had_steps(job.id)
    except SlurmError:
        return True  # running it again is the lesser harm than calling half of it a success


def _was_evicted(attempt: Attempt, job: Job) -> bool:
    return any(warned[:2] == mark_of(job) for warned in attempt.warned)


def _left_when_warned(slurm: Slurm, attempt: Attempt, job: Job) -> bool:
    if job.state not in (JobState.FAILED, JobState.COMPLETED):
        return False
    return job.state == JobState.FAILED or _heard_the_warning(slurm, attempt, job)


def _requeues(attempt: Attempt, job: Job) -> bool:
    """A job that was sent straight to Slurm is left as Slurm leaves it, unless Moorage evicted it."""
    workload = attempt.workload
    ours = workload.origin == Workload.Origin.MOORAGE or _was_evicted(attempt, job)
    return ours and workload.restart == Workload.Restart.SLURM and not workload.cancelled_by


def note_interruptions(slurm: Slurm, attempt: Attempt, jobs: Sequence[Job]) -> None:
    """A victim that exits during its grace time is FAILED or COMPLETED to Slurm, and isn't requeued."""
    interrupted = [
        job
        for job in jobs
        if job.preempted or _was_evicted(attempt, job)
        if mark_of(job) not in attempt.interrupted
        if _left_when_warned(slurm, attempt, job)
    ]
    if not interrupted:
        return
    with transaction.atomic():
        states.update(attempt, interrupted=[*attempt.interrupted, *map(mark_of, interrupted)])
        if tasks := [job.array_task for job in interrupted if _requeues(attempt, job)]:
            request_requeue(INTERRUPTION, attempt, tasks)


def as_listed(attempt: Attempt, job: Job) -> Job:
    """What one of the controller's records amounts to."""
    if not job.state.ended or mark_of(job) not in attempt.interrupted:
        return job
    if _requeues(attempt, job):
        return replace(job, state=JobState.PENDING, reason="Requeueing")
    return replace(job, state=JobState.PREEMPTED)


def _saved_late(slurm: Slurm, attempt: Attempt, run: Job) -> bool:
    """A job that was too slow for its move may yet save and exit. One that ignored the signal just ends."""
    if not attempt.signalled_at or not run.ended:
        return False
    if (
        run.state not in (JobState.COMPLETED, JobState.FAILED)
        or run.ended > attempt.signalled_at + LATE_SAVES
    ):
        return False
    try:
        return visit(slurm, attempt, Visit(mark=SIGNALLED)).changed
    except SlurmError:
        return True


def as_accounted(slurm: Slurm, attempt: Attempt, run: Job) -> Job:
    """What one of accounting's records amounts to."""
    if run.state.ended and mark_of(run) in attempt.interrupted:
        return replace(run, state=JobState.PREEMPTED)
    if _was_evicted(attempt, run) and _left_when_warned(slurm, attempt, run):
        return replace(run, state=JobState.PREEMPTED)  # the controller forgot it before anyone looked
    if _saved_late(slurm, attempt, run):
        states.update(attempt, evicted="It saved and exited after its move had been given up.")
        return replace(run, state=JobState.CANCELLED)
    killed = run.state == JobState.FAILED and (run.signal == SIGKILL or run.exit_code == 128 + SIGKILL)
    if killed and attempt.stdout:
        errors = attempt.log_path("stderr" if attempt.stderr else "stdout", run.array_task, run.id)
        with suppress(SlurmError):
            if slurm.ran_out_of_memory(attempt.unix_user, errors):
                return replace(run, state=JobState.OUT_OF_MEMORY)
    return run
