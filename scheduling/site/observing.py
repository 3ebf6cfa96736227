"""What Slurm's records say about an attempt, in a tenant's words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from federation.slurm.records import Job, JobState
from scheduling.models import Attempt, Cause, Workload
from scheduling.models.ids import ID_LENGTH
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.waits import BEING_PREEMPTED, DEFERRALS, STOPPED_IN_A_MOVE, WAITS
from tenants import slurm_names

# How long an ended job waits for its accounting record, so that a finished workload has all its usage.
ACCOUNTING_PATIENCE = timedelta(seconds=10)
LAUNCH_FAILED = 53  # what Slurm records in place of a signal
NOTHING_HELD: dict[str, object] = {"held": {}, "gpus_held": 0, "units_held": 0, "waiting": 0}
NOT_LISTED = "The cluster doesn't list this job, and has no record of its end."

ENDINGS: dict[JobState, tuple[str, str]] = {
    JobState.COMPLETED: ("", ""),
    JobState.CANCELLED: (Cause.CANCELLED, "It was cancelled in Slurm."),
    JobState.TIMEOUT: (Cause.TIME_LIMIT, "It reached its time limit."),
    JobState.OUT_OF_MEMORY: (Cause.OUT_OF_MEMORY, "It ran out of memory."),
    JobState.PREEMPTED: (Cause.PREEMPTED, "It was preempted by work on a stronger tier."),
    JobState.NODE_FAILED: (Cause.NODE_FAILURE, "A node failed under it."),
}


@dataclass(frozen=True)
class Observation:
    state: Attempt.State | None  # None when the attempt is over
    reason: str
    cause: str = ""
    details: dict[str, object] = field(default_factory=dict)  # values for the attempt's other columns

    def describes(self, attempt: Attempt) -> bool:
        values = {"state": self.state, "reason": self.reason} | self.details
        return all(getattr(attempt, name) == value for name, value in values.items())


def _common(attempt: Attempt, jobs: Sequence[Job]) -> dict[str, object]:
    details: dict[str, object] = {}
    if started := [job for job in jobs if job.started]:
        details["started_at"] = attempt.started_at or min(job.started for job in started if job.started)
        details["nodes"] = list(dict.fromkeys(node for job in started for node in job.nodes))
    # A task that was requeued is listed as never started, but its earlier output is still there.
    known = (
        job
        for job in jobs
        if job.array_task is not None and (job.started or str(job.array_task) in attempt.tasks)
    )
    details["tasks"] = attempt.tasks | {str(job.array_task): [job.id, job.state.value] for job in known}
    return details


def _word(job: Job) -> str:
    return job.reason.partition(",")[0] or "None"


def _units(job: Job) -> int:
    return max(job.billing, job.gpus * UNITS_PER_GPU)


def _demand(attempt: Attempt, live: Sequence[Job], running: int) -> dict[str, object]:
    """What it still wants, and where. Its owner can change both while it waits."""
    pending = [job for job in live if job.state == JobState.PENDING and _word(job) not in DEFERRALS]
    waiting, throttle, job = (
        sum(j.tasks for j in pending),
        max(j.throttle for j in live),
        (pending or live)[0],
    )
    ours = slurm_names.owned(job.reservation) and len(job.reservation) <= len(slurm_names.PREFIX) + ID_LENGTH
    return {
        "waiting": max(0, min(waiting, throttle - running)) if throttle else waiting,
        "gpus": job.gpus or attempt.gpus,
        "units": _units(job) or attempt.units,
        "partition": job.partition[:100],
        "gpu_model": slurm_names.model_of(job.partition)[:60] or attempt.gpu_model,
        "reservation": job.reservation.removeprefix(slurm_names.PREFIX) if ours else "",
    }


def _live(attempt: Attempt, jobs: Sequence[Job], live: Sequence[Job]) -> Observation:
    holding = [job for job in live if job.state.holds_resources]
    held: dict[str, list[int]] = {}
    for part in (part for job in holding for part in job.held):
        held[part.node] = sorted({*held.get(part.node, ()), *part.indexes})
    # Slurm stops counting a job against its limit as soon as it begins to complete.
    counted = [job for job in holding if job.state != JobState.COMPLETING]
    gpus = sum(job.gpus for job in counted)
    details = _common(attempt, jobs) | _demand(attempt, live, len(counted))
    details |= {"held": held, "gpus_held": gpus, "units_held": sum(map(_units, counted))}
    requeued = attempt.workload.restart == Workload.Restart.SLURM and attempt.evicted != STOPPED_IN_A_MOVE
    if (gpus < attempt.gpus_held or not holding) and requeued:
        details["evicted"] = ""  # what is left of it may be judged afresh
    present = {job.state for job in live}
    if holding and present.isdisjoint({JobState.RUNNING, JobState.SUSPENDED, JobState.COMPLETING}):
        return Observation(Attempt.State.STARTING, "Its nodes are being prepared.", details=details)
    if holding:
        reason = BEING_PREEMPTED if any(job.preempted for job in holding) else ""
        reason = "Suspended by the cluster's staff." if present == {JobState.SUSPENDED} else reason
        return Observation(Attempt.State.RUNNING, reason, details=details)
    if present == {JobState.UNKNOWN}:
        return Observation(Attempt.State.UNKNOWN, "Slurm reports a state that Moorage doesn't know.")
    word = _word(live[0])
    reason = WAITS.get(word, f"Waiting in Slurm's queue ({word}).")
    return Observation(Attempt.State.QUEUED, reason, details=details)


def _ending(job: Job) -> tuple[str, str]:
    if job.state == JobState.TIMEOUT and not job.started:
        return Cause.TIME_LIMIT, "It could not start in time to meet its --deadline."
    if job.state in ENDINGS:
        return ENDINGS[job.state]
    if job.signal == LAUNCH_FAILED:
        return Cause.ERROR, "Slurm could not launch it. Check that its input and output files can be opened."
    if job.signal:
        return Cause.ERROR, f"It was killed by signal {job.signal}."
    return Cause.ERROR, f"It exited with code {job.exit_code}."


def _ended(attempt: Attempt, finals: Sequence[Job], now: datetime) -> Observation:
    unsuccessful = [job for job in finals if job.state != JobState.COMPLETED]
    # Of an array's tasks, a failure says more than a cancellation.
    telling = min(unsuccessful or finals, key=lambda job: job.state == JobState.CANCELLED)
    cause, reason = _ending(telling)
    if unsuccessful and telling.array_task is not None:
        reason = f"Of its tasks, {len(unsuccessful)} did not succeed. Task {telling.array_task}: {reason}"
    exit_code = 128 + telling.signal if telling.signal else telling.exit_code
    details = _common(attempt, finals) | {
        "exit_code": exit_code if telling.started and (exit_code or not cause) else None,
        "ended_at": max(job.ended or now for job in finals),
    }
    return Observation(None, reason, cause, details)


def observe(attempt: Attempt, jobs: Sequence[Job], runs: Sequence[Job], now: datetime) -> Observation:
    """`jobs` come from the controller, and `runs` from accounting."""
    if live := [job for job in jobs if not job.state.ended]:
        return _live(attempt, jobs, live)
    latest = {run.id: run for run in sorted(runs, key=lambda run: (run.submitted or now, run.started or now))}
    if (
        latest
        and all(run.state.ended for run in latest.values())
        and latest.keys() >= {j.id for j in jobs if j.started}
    ):
        return _ended(attempt, list(latest.values()), now)
    unwanted = attempt.workload.cancelled_by or attempt.aside  # a paused source may be waiting for its end
    if not jobs and unwanted and attempt.reason == NOT_LISTED:
        # Twice unlisted, and nobody wants it: there is no other way out for a job that Slurm has lost.
        return Observation(None, NOT_LISTED, Cause.CANCELLED)
    if not jobs:
        return Observation(Attempt.State.UNKNOWN, NOT_LISTED, details=NOTHING_HELD)
    # The controller forgets an array's early tasks, so only accounting can say how the whole went.
    if jobs[0].array_id is None and now - (jobs[0].ended or now) > ACCOUNTING_PATIENCE:
        return _ended(attempt, jobs, now)
    released = _common(attempt, jobs) | NOTHING_HELD
    return Observation(
        Attempt.State(attempt.state), "It has ended, and its accounting is awaited.", details=released
    )
