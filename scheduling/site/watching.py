"""One look at a cluster: its heartbeat, its nodes, its jobs and its accounting."""

import logging
import time
from collections.abc import Mapping, Sequence
from datetime import datetime

from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from django.utils import timezone

from federation.actions.discovery import record_busy_gpus, record_nodes, record_survey
from federation.actions.heartbeats import record_answer, record_silence
from federation.credentials import connect
from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from federation.slurm.records import Job, JobState
from scheduling import queues
from scheduling.actions import states
from scheduling.actions.failover import FAILOVER
from scheduling.actions.stopping import request_stop
from scheduling.members.watching import look as look_at_member
from scheduling.models import Attempt, Cause
from scheduling.reading.power import note_listing
from scheduling.site.diagnosing import as_accounted, as_listed, note_interruptions
from scheduling.site.matching import attempts_by_id, match_jobs
from scheduling.site.metering import meter_cluster, record_runs
from scheduling.site.observing import observe
from scheduling.site.occupying import record_occupancy, with_whole_nodes
from tenants.locks import try_lock
from tenants.models import ChangeRequest

log = logging.getLogger(__name__)

POLLS_BETWEEN_NODES = 5
SURVEY_SECONDS = 300
# Slurm doesn't rate-limit its own user. After a slow look, rest for this many times as long.
REST_FACTOR = 3
SLOW_SECONDS = 0.8


def due(what: str, cluster: Cluster, seconds: int) -> bool:
    """True once in every `seconds`."""
    return cache.add(f"due:{what}:{cluster.pk}", True, seconds)


@transaction.atomic
def record_observations(
    attempts: Sequence[Attempt],
    jobs: Mapping[Attempt, Sequence[Job]],
    runs: Mapping[Attempt, Sequence[Job]],
    now: datetime,
) -> None:
    seen = {a.pk: observe(a, jobs.get(a, ()), runs.get(a, ()), now) for a in attempts}
    stale = [a.pk for a in attempts if not seen[a.pk].describes(a)]
    changed = (
        [attempt for attempt in states.locked_attempts(stale) if attempt.ended_at is None] if stale else []
    )
    for attempt in changed:
        observation = seen[attempt.pk]
        if observation.state is None:
            states.end_attempt(attempt, observation.cause, observation.reason, **observation.details)
        else:
            states.show_attempt(attempt, observation.state, observation.reason, **observation.details)
    states.announce(attempt.workload for attempt in changed)


@transaction.atomic
def _let_go(attempts: Sequence[Attempt], listing: Sequence[Job]) -> None:
    """Slurm lets a waiting job change its account, which makes it another project's, or nobody's."""
    accounts = {(job.root_id, job.user): job.account for job in listing}
    moved = [
        attempt.pk
        for attempt in attempts
        if (account := accounts.get((attempt.slurm_job_id or 0, attempt.unix_user)))
        if account != attempt.workload.project.slurm_account
    ]
    for attempt in states.locked_attempts(moved) if moved else ():
        if attempt.ended_at is None:
            states.end_attempt(attempt, Cause.CANCELLED, "Its job was moved to another Slurm account.")
            states.announce([attempt.workload])


def _stop_superseded(jobs: Mapping[Attempt, Sequence[Job]]) -> None:
    for attempt, listed in jobs.items():
        lingers = any(not job.state.ended and job.state != JobState.COMPLETING for job in listed)
        if attempt.state == Attempt.State.SUPERSEDED and lingers:
            asked = ChangeRequest.objects.filter(kind=ChangeRequest.Kind.STOP, subject=str(attempt.pk))
            if not asked.filter(state__in=ChangeRequest.OPEN).exists():
                request_stop(
                    FAILOVER, attempt, f"Attempt {attempt.number} of {attempt.workload_id} was superseded"
                )


def _follow(cluster: Cluster, slurm: Slurm, expected: set[int], listing: Sequence[Job]) -> None:
    jobs = match_jobs(cluster, with_whole_nodes(cluster, listing))
    _stop_superseded(jobs)
    unlisted = attempts_by_id(expected - {attempt.pk for attempt in jobs})
    attempts = [attempt for attempt in (*jobs, *unlisted) if attempt.ended_at is None]
    _let_go(unlisted, listing)
    for attempt in attempts:
        note_interruptions(slurm, attempt, jobs.get(attempt, ()))
        jobs[attempt] = [as_listed(attempt, job) for job in jobs.get(attempt, ())]
    closing = [a for a in attempts if all(job.state.ended for job in jobs.get(a, ()))]
    try:
        records = slurm.runs_of({a.slurm_job_id for a in closing if a.slurm_job_id})
        runs = match_jobs(cluster, records, accounting=True)
    except SlurmError as error:
        log.warning("The accounting of %s can't be read: %s", cluster, error)
        runs = {}
    record_runs(cluster, runs, live=())
    runs = {attempt: [as_accounted(slurm, attempt, run) for run in runs[attempt]] for attempt in runs}
    # Together, so that a cycle finds each job either on its way or holding its GPUs.
    with transaction.atomic():
        record_observations(attempts, jobs, runs, timezone.now())
        if record_occupancy(cluster, listing) or closing:
            queues.wake(queues.PLACE, queues.CONTROL)


def _look(cluster: Cluster) -> None:
    if cluster.is_moorage:
        look_at_member(cluster, metering=due("meter", cluster, settings.METER_SECONDS))
        return
    slurm = connect(cluster)
    if not cluster.online or due("survey", cluster, SURVEY_SECONDS):
        record_survey(cluster, slurm.survey())
    if not cluster.online or due("nodes", cluster, POLLS_BETWEEN_NODES * settings.POLL_SECONDS):
        record_nodes(cluster, slurm.nodes())
    # Read first: a job that is submitted while we ask isn't missing from the answer.
    sent = Attempt.objects.filter(cluster=cluster, ended_at=None, slurm_job_id__isnull=False)
    expected = set(sent.values_list("pk", flat=True))
    asked_at = timezone.now()
    listing = slurm.jobs()
    record_answer(cluster)
    _follow(cluster, slurm, expected, listing)
    record_busy_gpus(cluster, listing)
    note_listing(cluster, asked_at)
    if due("meter", cluster, settings.METER_SECONDS):
        try:
            meter_cluster(cluster, slurm, {job.id for job in listing if job.state.holds_resources})
        except SlurmError as error:
            log.warning("The accounting of %s can't be read: %s", cluster, error)


def watch_cluster(cluster: Cluster) -> None:
    if cache.get(f"rest:{cluster.pk}", 0) > time.time():
        return
    with try_lock(f"watch {cluster.name}") as held:
        if not held:
            return
        cluster.refresh_from_db()
        if cluster.membership == Cluster.Membership.REMOVED:
            return
        began = time.monotonic()
        try:
            _look(cluster)
            if (took := time.monotonic() - began) > SLOW_SECONDS:
                rest = min(took * REST_FACTOR, settings.LOST_SECONDS / 5)
                cache.set(f"rest:{cluster.pk}", time.time() + rest, settings.LOST_SECONDS)
        except SlurmError as error:
            log.warning("%s is not answering: %s", cluster, error)
            record_silence(cluster, str(error))
            states.doubt_work_on_silent_clusters()
