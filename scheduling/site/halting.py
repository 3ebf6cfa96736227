"""Applying requests to stop jobs, for good or to run again."""

from collections import defaultdict
from collections.abc import Sequence

from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import Rejected
from scheduling.models import Attempt, Workload
from tenants.actions.requests import finish_request, postpone_requests
from tenants.models import ChangeRequest


def open_attempts(cluster: Cluster, batch: Sequence[ChangeRequest]) -> dict[ChangeRequest, Attempt]:
    """Those that Slurm has a job for. The other requests are answered here."""
    wanted = Attempt.objects.filter(cluster=cluster).select_related("workload__project__tenant")
    attempts = wanted.in_bulk([int(request.subject) for request in batch])
    found = {}
    for request in batch:
        attempt = attempts[int(request.subject)]
        if attempt.ended_at and not (attempt.state == Attempt.State.SUPERSEDED and attempt.slurm_job_id):
            finish_request(request, "The job had already ended")
        elif attempt.slurm_job_id is None:
            postpone_requests([request], "Not known yet whether Slurm has the job")
        else:
            found[request] = attempt
    return found


def stop_jobs(
    cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest], *, only_waiting: bool = False
) -> None:
    by_account: dict[str, dict[ChangeRequest, str]] = defaultdict(dict)
    for request, attempt in open_attempts(cluster, batch).items():
        by_account[attempt.workload.project.slurm_account][request] = attempt.job_name(None)
    for account, jobs in by_account.items():
        slurm.cancel(account, set(jobs.values()), only_waiting=only_waiting)
        for request, job in jobs.items():
            finish_request(request, f"Cancelled Slurm job {job}" + ", if it was waiting" * only_waiting)


def requeue_jobs(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    for request, attempt in open_attempts(cluster, batch).items():
        workload = attempt.workload
        if workload.cancelled_by or attempt.ended_at:
            finish_request(request, "The job is being cancelled")
            continue
        jobs = [job for job in request.changes if job.partition("_")[0] == attempt.job_name(None)]
        refused = []
        for job in jobs:
            try:
                slurm.requeue(job)
            except Rejected:
                refused.append(job)
        if refused:
            # Most likely it has --no-requeue. It must still give up its GPUs.
            slurm.cancel(workload.project.slurm_account, refused)
            Workload.objects.filter(pk=workload.pk).update(restart=Workload.Restart.NOBODY)
            finish_request(request, f"Slurm would not requeue {', '.join(refused)}, so it was cancelled")
        else:
            finish_request(request, f"Requeued Slurm job {', '.join(jobs)}")
