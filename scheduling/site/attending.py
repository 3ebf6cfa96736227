"""Reading what movable jobs say: now and then, and many times a second while a move is under way."""

import logging
import time
from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone

from federation.credentials import connect
from federation.models import Cluster
from federation.slurm.attending import Visit
from federation.slurm.driver import Slurm
from federation.slurm.errors import Rejected, SlurmError, Unreachable
from scheduling.actions.advancing import advance
from scheduling.models import Attempt, Move, Workload
from scheduling.moves.machine import Phase
from scheduling.moves.orders import Report
from scheduling.output import STREAMS
from scheduling.site.ordering import visit
from scheduling.site.watching import watch_cluster
from tenants.locks import try_lock

log = logging.getLogger(__name__)

QUICKEST, SLOWEST = 0.1, 2.0  # seconds between two looks at a move
WATCH_SECONDS = 0.5
SOONEST, LATEST = timedelta(seconds=2), timedelta(minutes=10)  # between two looks at a job that isn't moving
JOBS_A_ROUND = 20


def _read(slurm: Slurm, attempt: Attempt) -> bool:
    """False if no answer came. The cause may be this job's folder, so others are still read."""
    logs = tuple(attempt.log_path(stream, None) for stream in STREAMS)
    try:
        found = visit(slurm, attempt, Visit(logs=logs))
        report = replace(Report.read(found.status), log_sizes=found.sizes)
    except Rejected as error:
        log.warning("The status of %s can't be read: %s", attempt, error)
        report = Report.of(attempt)
    except Unreachable as error:
        log.warning("The status of %s did not come: %s", attempt, error)
        Attempt.objects.filter(pk=attempt.pk, workload__moving=False).update(reported_at=timezone.now())
        return False
    report = replace(report, final=attempt.ended_at is not None)
    Attempt.objects.filter(pk=attempt.pk).update(report=report.as_json(), reported_at=timezone.now())
    return True


def _sent(cluster: Cluster) -> QuerySet[Attempt]:
    attempts = Attempt.objects.filter(cluster=cluster, slurm_job_id__isnull=False)
    return attempts.select_related("workload__state_volume").defer("verdicts", "workload__submission")


def _unheard(cluster: Cluster, now: datetime) -> list[Attempt]:
    """The longer a job has run, the less often it is asked whether it calls the helper, and what it holds."""
    running = _sent(cluster).filter(
        ended_at=None,
        state=Attempt.State.RUNNING,
        workload__movable__in=Workload.STREAMING,
        workload__moving=False,
    )
    return [
        attempt
        for attempt in running.order_by("reported_at")
        if not attempt.reported_at
        or now - attempt.reported_at > max(SOONEST, min(LATEST, (now - (attempt.started_at or now)) / 4))
    ][:JOBS_A_ROUND]


def _open_moves(cluster: Cluster) -> list[Move]:
    here = Q(source__cluster=cluster) | Q(to=cluster)
    return list(Move.objects.filter(here, ended_at=None, workload__moving=True).select_related("source"))


def _awaits_an_end(move: Move, cluster: Cluster) -> bool:
    saving = move.phase == Phase.PAUSE and move.method == Move.Method.CHECKPOINT
    if move.phase == Phase.UNDO:
        return move.to_id == cluster.pk
    return (saving or move.phase == Phase.RELEASE) and move.source.cluster_id == cluster.pk


def _follow(cluster: Cluster, slurm: Slurm, until: float) -> None:
    watched = 0.0
    while moves := _open_moves(cluster):
        parties = [pk for move in moves for pk in (move.source_id, move.destination_id) if pk]
        for attempt in _sent(cluster).filter(pk__in=parties):
            if not Report.of(attempt).final:
                _read(slurm, attempt)
        if time.monotonic() > watched + WATCH_SECONDS and any(_awaits_an_end(m, cluster) for m in moves):
            watch_cluster(cluster)
            watched = time.monotonic()
        for move in moves:
            advance(move)
        if time.monotonic() >= until:
            return
        youngest = timezone.now() - max(move.since for move in moves)
        time.sleep(max(QUICKEST, min(SLOWEST, youngest.total_seconds() / 50)))


def attend_moves(cluster: Cluster, seconds: float = 0) -> None:
    """It follows open moves for that long, and the next tick takes over from it."""
    with try_lock(f"moves on {cluster.name}") as held:
        if not (held and cluster.online):
            return
        try:
            slurm = connect(cluster)
            for attempt in _unheard(cluster, timezone.now()):
                if not _read(slurm, attempt):
                    break
            _follow(cluster, slurm, time.monotonic() + seconds)
        except SlurmError as error:
            log.warning("The moves on %s have to wait: %s", cluster, error)
