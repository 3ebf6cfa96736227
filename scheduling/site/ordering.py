"""Applying requests to give movable jobs their orders."""

from collections.abc import Sequence

from django.utils import timezone

from federation.models import Cluster
from federation.slurm.attending import Visit, Visited
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from federation.slurm.folders import Folders
from scheduling.models import Attempt, Move
from scheduling.moves.machine import Act
from scheduling.moves.orders import last_move_of, orders_for
from scheduling.moves.scripts import signal_of
from scheduling.submission import Submission
from tenants.actions.requests import finish_request, postpone_requests
from tenants.models import ChangeRequest

SIGNALLED = "signalled"


def visit(slurm: Slurm, attempt: Attempt, errand: Visit) -> Visited:
    volume = attempt.workload.state_volume
    folders = Folders(
        slurm.access.work_root, attempt.workload_id, volume.state_path if volume else "", attempt.number
    )
    return slurm.visit(attempt.unix_user, folders, errand)


def _signal(slurm: Slurm, attempt: Attempt) -> str:
    workload, job = attempt.workload, attempt.job_name(None)
    if not slurm.is_running(job):
        return "The job was no longer running"
    # Marked first, so that its exit can't be taken for the end of its work.
    due = Attempt.objects.filter(pk=attempt.pk, order=Attempt.Order.SAVE)
    if not due.update(signalled_at=timezone.now()):
        return "The move had been given up"
    signal = signal_of(Submission(**workload.submission).spec())
    slurm.signal(workload.project.slurm_account, job, signal.name, batch=signal.batch)
    return f"Sent {signal.name} to Slurm job {job}"


def _barred(attempt: Attempt, move: Move | None) -> dict[str, str]:
    """The fence can't stop a destination that was abandoned, since its token is the higher."""
    if move and move.destination and attempt == move.source and Act.ABANDON_DESTINATION in move.acts:
        return {f".moorage-barred-{move.destination.number}": ""}
    return {}


def _write(slurm: Slurm, attempt: Attempt) -> str:
    move, saving = last_move_of(attempt), attempt.order == Attempt.Order.SAVE
    errand = Visit(
        files={"orders.json": orders_for(attempt, move)} | ({SIGNALLED: ""} if saving else {}),
        state_files=_barred(attempt, move),
        raise_fence=not attempt.aside,
    )
    visit(slurm, attempt, errand)
    return (
        _signal(slurm, attempt) if saving else f"Ordered Slurm job {attempt.slurm_job_id} to {attempt.order}"
    )


def write_orders(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    attempts = Attempt.objects.filter(cluster=cluster).select_related(
        "workload__project__tenant", "workload__state_volume"
    )
    for request in batch:
        attempt = attempts.get(pk=int(request.subject))
        if attempt.ended_at:
            finish_request(request, "The job had already ended")
            continue
        try:
            finish_request(request, _write(slurm, attempt))
        except SlurmError as error:  # one job's folder may hang, which must not hold up the others
            postpone_requests([request], str(error))  # a paused source depends on it, so it is never dropped
