"""Change requests, as they apply to a member."""

from collections.abc import Sequence

from django.db import transaction

from federation.models import Cluster
from scheduling.actions.membership import finish_removal
from scheduling.actions.sharing import share_out
from scheduling.members.driver import Member
from scheduling.members.limits import confirm_shares
from scheduling.members.sending import submit_work
from scheduling.models import Attempt, Workload
from scheduling.site.reconciling import RECONCILER
from tenants.actions.requests import finish_request, hasten_requests, postpone_requests
from tenants.models import ChangeRequest

Kind = ChangeRequest.Kind
STOPPING = (Kind.STOP, Kind.RECALL, Kind.EVICT, Kind.REQUEUE)


def _stop(member: Member, kind: str, batch: Sequence[ChangeRequest]) -> None:
    """An eviction is a cancellation there, with no warning. The attempt knows why, and runs again."""
    attempts = Attempt.objects.filter(cluster=member.cluster).in_bulk([int(r.subject) for r in batch])
    for request in batch:
        attempt = attempts[int(request.subject)]
        if not attempt.remote_id and attempt.ended_at:
            finish_request(request, "The job had already ended")
        elif not attempt.remote_id:
            postpone_requests([request], "Not known yet whether the member has the job")
        elif kind == Kind.RECALL and not _still_waits(member, attempt):
            Attempt.objects.filter(pk=attempt.pk).update(recalled=False)
            finish_request(request, "It had started")
        else:
            member.cancel(attempt.remote_id)
            finish_request(request, f"Cancelled its workload {attempt.remote_id}")


def _still_waits(member: Member, attempt: Attempt) -> bool:
    """Or it never started, and has been cancelled by an earlier try of the same request."""
    work = member.work([attempt]).get(member.key_of(attempt))
    unstarted = (Workload.State.QUEUED, Workload.State.CANCELLED)
    return work is not None and work["state"] in unstarted and not work["started_at"]


def _agree(cluster: Cluster, batch: Sequence[ChangeRequest]) -> None:
    """Nothing is written there. The limits are kept here, as work is sent."""
    share_out(writing=cluster)
    confirm_shares(cluster)
    with transaction.atomic():
        for request in batch:
            finish_request(request, "Another Moorage has no policy of ours. Its site worker keeps the limits")
        hasten_requests(cluster.name)
        leaving = Cluster.objects.filter(pk=cluster.pk, membership=Cluster.Membership.LEAVING)
        if leaving.select_for_update(no_key=True).first():
            finish_removal(RECONCILER, cluster)


def apply_to_member(cluster: Cluster, kind: str, batch: Sequence[ChangeRequest]) -> None:
    if kind == Kind.POLICY:
        _agree(cluster, batch)
        return
    if kind == Kind.SUBMIT:
        submit_work(Member(cluster), batch)
    elif kind in STOPPING:
        _stop(Member(cluster), kind, batch)
    else:
        for request in batch:
            finish_request(request, f"{cluster} is another Moorage, which takes no such request", failed=True)
