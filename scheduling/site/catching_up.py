"""After a restore, a workload that waits in the database may have been sent since, to any cluster."""

from django.db.models import QuerySet

from federation.models import Cluster
from federation.slurm.records import Job
from scheduling.actions import states
from scheduling.models import Attempt, Cause, MeterMark, Restoration, Workload
from scheduling.models.restorations import FoundJob
from tenants.access import Actor
from tenants.actions import audit

RESTORE = Actor(rule="it was sent after the backup was taken")
CUT_SHORT = (Cause.PREEMPTED, Cause.NODE_FAILURE, Cause.CANCELLED)  # as by an eviction or a recall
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
    """`found` was made for a job with a tag of ours that no attempt has."""
    last = Restoration.objects.last()
    # Anyone can copy a tag, so this holds only for jobs from before the restore, and within one account.
    if last is None or job.submitted is None or job.submitted > last.restored_at:
        return
    states.update(found, notes=[f"Moorage sent it as {tagged_id}, and was then restored from {last}."])
    audit.record(RESTORE, "workload.take_up", found, found.project.tenant, was=tagged_id)
    if original := Workload.objects.filter(pk=tagged_id, project=found.project, ended_at=None).first():
        FoundJob.objects.create(found=found, original=original)


def found_for(attempts: QuerySet[Attempt]) -> dict[str, Workload]:
    """By workload's id, the job that makes sending it again needless: one that goes on, or ran to its end."""
    rows = FoundJob.objects.filter(original__in=attempts.values("workload")).select_related("found")
    telling = [row for row in rows if row.found.cause not in CUT_SHORT]
    return {row.original_id: row.found for row in sorted(telling, key=lambda row: not row.found.finished)}
