"""Applying requests to stop jobs."""

from collections import defaultdict
from collections.abc import Sequence

from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import Rejected
from scheduling.models import Attempt, Workload
from tenants.actions.requests import finish_request, postpone_requests
from tenants.models import ChangeRequest


def _requeued(slurm: Slurm, attempt: Attempt) -> bool:
    """An evicted job that Slurm is in charge of restarting goes back to Slurm's queue."""
    workload = attempt.workload
    if workload.cancelled_by or workload.restart != Workload.Restart.SLURM:
        return False
    # Requeueing a whole array would run its finished tasks again.
    running = [job_id for job_id, state in attempt.tasks.values() if state == "running"]
    try:
        slurm.requeue(running or [attempt.slurm_job_id])
    except Rejected:
        return False
    return True


def stop_jobs(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    wanted = Attempt.objects.filter(cluster=cluster).select_related("workload__project__tenant")
    attempts = wanted.in_bulk([int(request.subject) for request in batch])
    by_account: dict[str, dict[ChangeRequest, int]] = defaultdict(dict)
    for request in batch:
        attempt = attempts[int(request.subject)]
        if attempt.ended_at:
            finish_request(request, "The job had already ended")
        elif attempt.slurm_job_id is None:
            postpone_requests([request], "Not known yet whether Slurm has the job")
        elif _requeued(slurm, attempt):
            finish_request(request, f"Requeued Slurm job {attempt.slurm_job_id}")
        else:
            by_account[attempt.workload.project.slurm_account][request] = attempt.slurm_job_id
    for account, job_ids in by_account.items():
        slurm.cancel(account, set(job_ids.values()))
        for request, job_id in job_ids.items():
            finish_request(request, f"Cancelled Slurm job {job_id}")
