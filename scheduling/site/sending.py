"""Applying requests to submit jobs, each at most once."""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import datetime, timedelta
from itertools import groupby

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from federation.models import Cluster
from federation.slurm import hostlist
from federation.slurm.driver import Slurm
from federation.slurm.errors import NotReady, Rejected, SlurmError, Unreachable
from federation.slurm.launch import Launch, Launched
from federation.slurm.records import JobState
from scheduling.actions import states
from scheduling.actions.drafting import fewest_nodes, option
from scheduling.models import Attempt, Cause, ClusterPolicy, Workload
from scheduling.moves.orders import last_move_of, orders_for
from scheduling.moves.scripts import as_movable
from scheduling.sbatch import JobSpec
from scheduling.secrets import workload_secret
from scheduling.site.holding_back import RestoreGuard, keep_waiting
from scheduling.submission import Submission
from scheduling.waits import WAITS
from tenants import slurm_names
from tenants.actions.requests import finish_request
from tenants.errors import Refused
from tenants.models import ChangeRequest
from tenants.tiers import Tier

JOBS_A_CALL = 50
CLOCK_SKEW = timedelta(minutes=10)
MARKS_A_TIMEOUT = 6


def _tasks_left(attempt: Attempt, spec: JobSpec) -> str:
    """After a failover, an array leaves out the tasks that were seen to succeed."""
    earlier = (
        attempt.workload.attempts.values_list("tasks", flat=True) if spec.array and attempt.number > 1 else ()
    )
    done = {
        int(task) for tasks in earlier for task, (_, state) in tasks.items() if state == JobState.COMPLETED
    }
    left = [task for task in spec.array_tasks if task not in done] if done else []
    if not left:
        return spec.array
    runs = ([task for _, task in run] for _, run in groupby(enumerate(left), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" for run in runs) + "".join(spec.array.partition("%")[1:])


def launch_of(attempt: Attempt, cluster: Cluster) -> Launch:
    workload, model = attempt.workload, attempt.gpu_model
    submission = Submission(**workload.submission)
    spec = submission.spec()
    assert workload.minutes is not None
    # sbatch refuses a name that it doesn't know, even one to stay away from.
    source = attempt.relieves
    unwanted = (
        *hostlist.expand(spec.exclude),
        *(source.nodes if source and source.cluster == cluster else ()),
    )
    excluded = cluster.nodes.filter(name__in=unwanted) if unwanted else ()
    environment = dict(spec.environment) | submission.environment
    environment |= {"MOORAGE_WORKLOAD": workload.pk, "MOORAGE_ATTEMPT": str(attempt.number)}
    tenant, hints = (
        workload.project.tenant.slug,
        [h for h in attempt.hints if not option(spec, h[2:].split("=")[0])],
    )
    qos = slurm_names.qos_name(cluster.name, tenant, Tier(workload.tier), model)
    launch = Launch(
        tag=attempt.tag,
        folder=workload.pk,
        name=workload.name,
        script=spec.script,
        account=workload.project.slurm_account,
        partition=attempt.partition,
        qos=slurm_names.booked_qos(cluster.name, tenant) if workload.reservation_id else qos,
        minutes=workload.minutes,
        requeue=workload.restart == Workload.Restart.SLURM,
        token=attempt.number,
        state_root=workload.state_volume.state_path if workload.state_volume else "",
        reservation=attempt.reservation and slurm_names.reservation_name(attempt.reservation),
        options=(*spec.options, *hints, *["--use-min-nodes"] * fewest_nodes(workload, spec)),
        array=_tasks_left(attempt, spec),
        constraint=spec.constraint,
        nodelist=hostlist.expand(spec.nodelist),
        exclude=tuple(node.name for node in excluded),
        container_image=spec.container_image,
        directory=spec.directory,
        stdout=spec.stdout,
        stderr=spec.stderr,
        environment=tuple(environment.items()),
        secret=workload_secret(workload.pk) if workload.kept else "",
    )
    if not workload.movable:
        return launch
    move = last_move_of(attempt) if attempt.aside else None
    return as_movable(launch, spec, workload.movable, orders_for(attempt, move), move.pk if move else None)


def _found_by_tag(slurm: Slurm, requests: Sequence[ChangeRequest]) -> dict[int, int]:
    """Job ids, by attempt, of the jobs that Slurm took without our hearing of it."""
    unanswered = Attempt.objects.filter(
        pk__in=[request.subject for request in requests], slurm_job_id=None, sent_at__isnull=False
    )
    doubtful = list(unanswered.select_related("workload__project__tenant"))
    if not doubtful:
        return {}
    since = min(attempt.created_at for attempt in doubtful) - CLOCK_SKEW
    jobs = {
        (job.comment, job.account, job.user): job.root_id
        for job in (*slurm.jobs(), *slurm.runs_since(since))
        if not job.refused
    }
    keys = {a.pk: (a.tag, a.workload.project.slurm_account, a.unix_user) for a in doubtful}
    return {pk: jobs[key] for pk, key in keys.items() if key in jobs}


@transaction.atomic
def _take_up(
    cluster: Cluster,
    slurm: Slurm,
    requests: dict[int, ChangeRequest],
    found: dict[int, int],
    looked_at: datetime,
) -> dict[str, list[tuple[Attempt, Launch]]]:
    """Mark what is about to be sent, by Unix user. The mark is committed before sbatch runs."""
    settled = looked_at - timedelta(seconds=settings.SLURM_TIMEOUT)
    waiting = ClusterPolicy.objects.filter(cluster=cluster).values_list("waiting", flat=True).first() or {}
    by_user, touched, restore = defaultdict(list), [], RestoreGuard(requests)
    for attempt in states.locked_attempts(requests):
        request, workload = requests[attempt.pk], attempt.workload
        assert workload.user is not None
        if attempt.pk in found and attempt.slurm_job_id is None:
            states.show_attempt(attempt, Attempt.State.QUEUED, WAITS["None"], slurm_job_id=found[attempt.pk])
        if attempt.slurm_job_id:
            finish_request(request, f"Slurm job {attempt.slurm_job_id}, found by its tag")
        elif attempt.ended_at:
            finish_request(request, "Cancelled before it was sent")
        elif attempt.sent_at and attempt.sent_at > settled:
            keep_waiting(attempt, request, f"Checking whether {cluster} received it.")
        elif workload.cancelled_by:
            states.end_attempt(attempt, Cause.CANCELLED, "It was cancelled before it reached Slurm.")
            finish_request(request, "Cancelled before it was sent")
        elif restore.holds_back(attempt, request):
            pass
        elif why := waiting.get(workload.user.email):
            keep_waiting(attempt, request, why, sent_at=None)
        else:
            try:
                user = slurm.access.shared_user or workload.user.unix_name
                by_user[user].append((attempt, launch_of(attempt, cluster)))
                continue
            except Refused as error:
                states.end_attempt(attempt, Cause.REJECTED, str(error))
                finish_request(request, str(error), failed=True)
        touched.append(workload)
    for user, batch in by_user.items():
        ids = [attempt.pk for attempt, _ in batch]
        Attempt.objects.filter(pk__in=ids).update(sent_at=timezone.now(), unix_user=user)
    states.announce(touched)
    return by_user


def _record_launch(attempt: Attempt, request: ChangeRequest, launched: Launched) -> None:
    workload = attempt.workload
    places = {"directory": launched.directory, "stdout": launched.stdout, "stderr": launched.stderr}
    if attempt.slurm_job_id is None:
        states.show_attempt(
            attempt, Attempt.State.QUEUED, WAITS["None"], slurm_job_id=launched.job_id, **places
        )
    else:
        states.update(attempt, **places)  # the watcher saw the job first
    notes = [
        f"{path} can't be written, so the workload's own log is used." for path in launched.unusable_logs
    ]
    states.update(workload, notes=list(dict.fromkeys([*workload.notes, *notes])))
    finish_request(request, f"Slurm job {launched.job_id}")


@transaction.atomic
def _record(
    cluster: Cluster, requests: dict[int, ChangeRequest], outcomes: dict[int, Launched | SlurmError]
) -> None:
    attempts = states.locked_attempts(outcomes)
    for attempt in attempts:
        request, outcome = requests[attempt.pk], outcomes[attempt.pk]
        if isinstance(outcome, Launched):
            _record_launch(attempt, request, outcome)
        elif attempt.slurm_job_id:
            finish_request(request, f"Slurm job {attempt.slurm_job_id}, found by its tag")
        elif isinstance(outcome, Unreachable):
            keep_waiting(
                attempt, request, f"{cluster} did not confirm the job: {outcome}", sent_at=timezone.now()
            )
        elif isinstance(outcome, NotReady):
            keep_waiting(attempt, request, f"Waiting for access to {cluster}: {outcome}", sent_at=None)
        else:
            assert isinstance(outcome, Rejected)
            states.end_attempt(attempt, Cause.REJECTED, f"{cluster} refused the job: {outcome}")
            finish_request(request, str(outcome), failed=True)
    states.announce(attempt.workload for attempt in attempts)


@transaction.atomic
def _mark_again(ids: Sequence[int]) -> None:
    """A batch can outlast SLURM_TIMEOUT, and a failover of PostgreSQL gives its lock to another worker.

    That one sends a job again once its mark is that old. Without a database this raises, and ends the batch.
    """
    states.locked_attempts(ids)
    Attempt.objects.filter(pk__in=ids, slurm_job_id=None).update(sent_at=timezone.now())


def submit_jobs(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    requests = {int(request.subject): request for request in batch}
    looked_at = timezone.now()
    by_user = _take_up(cluster, slurm, requests, _found_by_tag(slurm, batch), looked_at)
    calls = [
        (user, jobs[n : n + JOBS_A_CALL])
        for user, theirs in by_user.items()
        # Apart, because an older wrapper refuses a call that has any movable job in it.
        for jobs in ([job for job in theirs if job[1].movable == movable] for movable in (False, True))
        for n in range(0, len(jobs), JOBS_A_CALL)
    ]
    slurm.wrapper.expect(by_user)
    silence: list[Unreachable] = []

    def send(call: tuple[str, list[tuple[Attempt, Launch]]]) -> dict[int, Launched | SlurmError]:
        user, jobs = call
        outcomes = silence[:1] * len(jobs) or slurm.submit(user, [launch for _, launch in jobs])
        silence.extend(outcome for outcome in outcomes if isinstance(outcome, Unreachable))
        return {attempt.pk: outcome for (attempt, _), outcome in zip(jobs, outcomes, strict=True)}

    # sbatch spends half its time waiting, so two run at once while this thread records what came of them.
    sender, pause = ThreadPoolExecutor(2), settings.SLURM_TIMEOUT / MARKS_A_TIMEOUT
    try:
        unrecorded = deque((sender.submit(send, call), call[1]) for call in calls)
        mark_at = time.monotonic() + pause
        while unrecorded:
            if (left := mark_at - time.monotonic()) <= 0:
                _mark_again([attempt.pk for _, jobs in unrecorded for attempt, _ in jobs])
                mark_at, left = time.monotonic() + pause, pause
            if wait([unrecorded[0][0]], left).done:
                _record(cluster, requests, unrecorded.popleft()[0].result())
    finally:
        sender.shutdown(cancel_futures=True)
