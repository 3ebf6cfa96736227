"""After a restore, a workload that waits in the database may have been sent since, to any cluster."""

from django.db.models import QuerySet

from federation.models import Cluster
from federation.slurm.records import Job
from scheduling.actions import states
from scheduling.actions.stopping import cancel_workload
from scheduling.models import MeterMark, Restoration, Workload
from tenants.access import Actor
from tenants.actions import audit

RESTORE = Actor(rule="it was sent after the backup was taken, and runs once")
HELD = "Moorage was restored from a backup, and is checking that no cluster has this job already."


def unread_clusters(restoration: Restoration) -> QuerySet[Cluster]:
    """Those whose queue and accounting have not been read since. Nobody waits for one that is given up."""
    unread = MeterMark.objects.filter(read_until__lt=restoration.restored_at).values("cluster")
    members = Cluster.objects.exclude(membership=Cluster.Membership.REMOVED)
    return members.filter(pk__in=unread, given_up_at=None)


def catching_up() -> Restoration | None:
    last = Restoration.objects.last()
    return last if last and unread_clusters(last).exists() else None


def take_up(found: Workload, job: Job, tagged_id: str) -> None:
    """`found` was made for a job with a tag of ours that no attempt has. It stands in for what was tagged."""
    last = Restoration.objects.last()
    # Anyone can copy a tag, so this holds only for jobs from before the restore, and within one account.
    if last is None or job.submitted is None or job.submitted > last.restored_at:
        return
    states.update(found, notes=[f"Moorage sent it as {tagged_id}, and was then restored from {last}."])
    audit.record(RESTORE, "workload.take_up", found, found.project.tenant, was=tagged_id)
    original = Workload.objects.filter(
        pk=tagged_id, project=found.project, ended_at=None, created_at__lt=last.restored_at
    )
    for workload in states.locked(original):
        states.update(workload, notes=[*workload.notes, f"It went on as {found}, after {last} was taken."])
        cancel_workload(RESTORE, workload)
