"""One look at a cluster: its heartbeat, its nodes, its jobs and its accounting."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from signal import SIGKILL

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
from scheduling.actions import states
from scheduling.models import Attempt
from scheduling.site.matching import attempts_by_id, match_jobs
from scheduling.site.metering import meter_cluster, record_runs
from scheduling.site.observing import observe
from tenants.locks import try_lock

log = logging.getLogger(__name__)

POLLS_BETWEEN_NODES = 5
SURVEY_SECONDS = 300
# Slurm doesn't rate-limit its own user. After a slow look, rest for this many times as long.
REST_FACTOR = 3
SLOW_SECONDS = 0.3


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


def _diagnosed(slurm: Slurm, attempt: Attempt, run: Job) -> Job:
    killed = run.state == JobState.FAILED and (run.signal == SIGKILL or run.exit_code == 128 + SIGKILL)
    if killed and attempt.stdout:
        attempt.tasks |= {} if run.array_task is None else {str(run.array_task): [run.id, run.state]}
        log_file = attempt.log_path("stderr" if attempt.stderr else "stdout", run.array_task)
        with suppress(SlurmError):
            if slurm.ran_out_of_memory(attempt.unix_user, log_file):
                return replace(run, state=JobState.OUT_OF_MEMORY)
    return run


def _follow(cluster: Cluster, slurm: Slurm, expected: set[int], listing: Sequence[Job]) -> None:
    jobs = match_jobs(cluster, listing)
    unlisted = attempts_by_id(expected - {attempt.pk for attempt in jobs})
    attempts = [attempt for attempt in (*jobs, *unlisted) if attempt.ended_at is None]
    closing = [a for a in attempts if all(job.state.ended for job in jobs.get(a, ()))]
    try:
        records = slurm.runs_of({a.slurm_job_id for a in closing if a.slurm_job_id})
        runs = match_jobs(cluster, records, accounting=True)
    except SlurmError as error:
        log.warning("The accounting of %s can't be read: %s", cluster, error)
        runs = {}
    record_runs(cluster, runs, live=())
    runs = {attempt: [_diagnosed(slurm, attempt, run) for run in runs[attempt]] for attempt in runs}
    record_observations(attempts, jobs, runs, timezone.now())


def _look(cluster: Cluster) -> None:
    slurm = connect(cluster)
    if not cluster.online or due("survey", cluster, SURVEY_SECONDS):
        record_survey(cluster, slurm.survey())
    if not cluster.online or due("nodes", cluster, POLLS_BETWEEN_NODES * settings.POLL_SECONDS):
        record_nodes(cluster, slurm.nodes())
    # Read first: a job that is submitted while we ask isn't missing from the answer.
    sent = Attempt.objects.filter(cluster=cluster, ended_at=None, slurm_job_id__isnull=False)
    expected = set(sent.values_list("pk", flat=True))
    listing = slurm.jobs()
    record_answer(cluster)
    _follow(cluster, slurm, expected, listing)
    record_busy_gpus(cluster, listing)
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
