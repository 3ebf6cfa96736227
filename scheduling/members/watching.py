"""One look at a member: its offer, how our work stands there, and what that has used."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from federation.actions.heartbeats import record_answer
from federation.actions.members import record_offer
from federation.models import Cluster
from federation.slurm.records import Job, JobState
from scheduling import queues
from scheduling.actions import states
from scheduling.actions.stopping import request_stop
from scheduling.members.crossing import holdings_of
from scheduling.members.driver import Json, Member
from scheduling.members.sending import note_acceptance
from scheduling.models import Attempt, Cause, MeterMark, Occupancy, Workload
from scheduling.site.matching import attempts_by_id
from scheduling.site.metering import REREAD_EVERY, REREAD_OVERLAP, record_runs
from scheduling.site.observing import NOTHING_HELD, Observation
from tenants.access import Actor
from tenants.models import ChangeRequest

UNWANTED = Actor(rule="work that has ended here doesn't go on at a member")
OVERLAP = timedelta(minutes=10)  # the member's clock is its own
NOT_LISTED = "The member doesn't list this workload, and has no record of its end."
TOO_LATE = "It was taken back just as it started."
State = Workload.State
CAUSES = {
    *(Cause.OUT_OF_MEMORY, Cause.TIME_LIMIT, Cause.PREEMPTED),
    *(Cause.NODE_FAILURE, Cause.REJECTED),
}
RUN_STATES = {state.value: state for state in JobState}


def observe(attempt: Attempt, work: Json | None) -> Observation:
    if work is None:
        if attempt.workload.cancelled_by and attempt.reason == NOT_LISTED:
            return Observation(None, NOT_LISTED, Cause.CANCELLED)
        return Observation(Attempt.State.UNKNOWN, NOT_LISTED)
    state, started = work["state"], {"started_at": attempt.started_at or work["started_at"]}
    reason = work["reason"] and f"On {attempt.cluster}: {work['reason']}"
    if state in Workload.FINISHED:
        failure = work["cause"] if work["cause"] in CAUSES else Cause.ERROR
        cause = {State.SUCCEEDED: "", State.CANCELLED: Cause.CANCELLED}.get(state, failure)
        ending = {"exit_code": work["exit_code"], "ended_at": work["ended_at"] or timezone.now()}
        return Observation(None, reason, cause, started | ending)
    if state == State.QUEUED:
        return Observation(Attempt.State.QUEUED, reason, details=started | NOTHING_HELD | {"waiting": 1})
    if state not in (State.STARTING, State.RUNNING, State.MOVING):
        return Observation(Attempt.State.UNKNOWN, reason, details=started)
    held = {"gpus_held": max(attempt.gpus, work["gpus_held"]), "units_held": attempt.units, "waiting": 0}
    shown = Attempt.State.STARTING if state == State.STARTING else Attempt.State.RUNNING
    return Observation(shown, reason, details=started | held)


def _as_job(work: Json, run: Json) -> Job:
    """The member's ledger decides the seconds. Its clusters' job ids clash, so `comment` names the run."""
    return Job(
        id=run["slurm_job_id"],
        comment=f"{work['id']}:{run['id']}",
        state=RUN_STATES.get(run["state"], JobState.UNKNOWN),
        started=run["started_at"],
        ended=run["ended_at"],
        elapsed_seconds=run["seconds"],
        gpus=run["gpus"],
        gpu_model=run["gpu_model"],
        cpus=run["cpus"],
    )


def _match(member: Member, listed: Mapping[str, Json]) -> dict[Attempt, Json]:
    """Work whose attempt we don't have is from after a backup that was restored, and is left alone."""
    named = {member.attempt_in(key): work for key, work in listed.items()}
    ours = Attempt.objects.filter(cluster=member.cluster, workload__in={n.partition(":")[0] for n in named})
    rows = ours.values_list("pk", "workload", "number")
    attempts = attempts_by_id([pk for pk, workload, number in rows if f"{workload}:{number}" in named])
    for attempt in attempts:
        attempt.cluster = member.cluster
    return {attempt: named[str(attempt)] for attempt in attempts}


@transaction.atomic
def _claim(matched: Mapping[Attempt, Json]) -> None:
    """Those whose answer was lost, and those that must stop: superseded, or cancelled on their way."""
    unheard = [attempt.pk for attempt in matched if not attempt.remote_id]
    for attempt in states.locked_attempts(unheard) if unheard else ():
        states.update(attempt, sent_at=attempt.sent_at or timezone.now())
        note_acceptance(attempt, matched[attempt]["id"])
    stops = ChangeRequest.objects.filter(kind=ChangeRequest.Kind.STOP, state__in=ChangeRequest.OPEN)
    for attempt, work in matched.items():
        lingers = attempt.ended_at and not (work["cancelled"] or work["state"] in Workload.FINISHED)
        if lingers and not stops.filter(subject=str(attempt.pk)).exists():
            request_stop(UNWANTED, attempt, f"Attempt {attempt.number} of {attempt.workload_id} has ended")


def _record(attempts: Sequence[Attempt], matched: Mapping[Attempt, Json]) -> bool:
    """Returns whether anything has ended."""
    stale = [a.pk for a in attempts if not a.ended_at and not observe(a, matched.get(a)).describes(a)]
    changed = [a for a in states.locked_attempts(stale) if a.ended_at is None] if stale else []
    for attempt in changed:
        seen = observe(attempt, matched.get(attempt))
        if seen.state:
            states.show_attempt(attempt, seen.state, seen.reason, **seen.details)
            continue
        if attempt.recalled and seen.cause == Cause.CANCELLED and seen.details.get("started_at"):
            states.update(attempt, evicted=TOO_LATE)
        if attempt.evicted and attempt.workload.restart == Workload.Restart.SLURM:
            states.update(attempt.workload, restart=Workload.Restart.MOORAGE)  # no Slurm of ours has it
        states.end_attempt(attempt, seen.cause, seen.reason, **seen.details)
    states.announce(attempt.workload for attempt in changed)
    return any(attempt.ended_at for attempt in changed)


def _record_occupancy(cluster: Cluster) -> bool:
    holdings, (row, new) = holdings_of(cluster), Occupancy.objects.get_or_create(cluster=cluster)
    if row.holdings != holdings:
        Occupancy.objects.filter(pk=row.pk).update(holdings=holdings)
    return new or row.holdings != holdings


def look(cluster: Cluster, *, metering: bool) -> None:
    """With `metering`, work that has ended is read again, for usage that the member recorded late."""
    member, now = Member(cluster), timezone.now()
    mark = MeterMark.objects.filter(cluster=cluster).first()
    mark = mark or MeterMark(cluster=cluster, read_until=now, reread_until=now)
    since = mark.read_until - OVERLAP
    if metering and now - mark.reread_until > REREAD_EVERY:
        since, mark.reread_until = mark.reread_until - REREAD_OVERLAP, now
    # Read first: work that is sent while we ask isn't missing from the answer.
    sent = Attempt.objects.filter(cluster=cluster, ended_at=None, sent_at__isnull=False)
    expected = attempts_by_id(list(sent.values_list("pk", flat=True)))
    listed = member.work(expected, others=True, since=since if metering else None)
    # The offer last: a job that starts in between is then counted twice, and not missed.
    record_offer(cluster, member.offer())
    record_answer(cluster)

    matched = _match(member, listed)
    _claim(matched)
    runs = {attempt: [_as_job(work, run) for run in work["runs"]] for attempt, work in matched.items()}
    record_runs(cluster, runs, live={job.id for jobs in runs.values() for job in jobs})
    unlisted = [attempt for attempt in expected if attempt.remote_id and attempt not in matched]
    with transaction.atomic():
        if _record([*matched, *unlisted], matched) | _record_occupancy(cluster):
            queues.wake(queues.PLACE, queues.CONTROL)
    if metering:
        mark.read_until = now
        mark.save()
