"""The queue of change requests: filing, deciding, and recording what came of them."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict
from tenants.models import ChangeRequest, Tenant
from tenants.signals import request_approved

State = ChangeRequest.State
LONGEST_PAUSE_SECONDS = 30


def draft_request(
    actor: Actor,
    kind: ChangeRequest.Kind,
    cluster: str,
    *,
    reason: str,
    rule: str = "",
    subject: object = "",
    tenant: Tenant | None = None,
    changes: Sequence[str] = (),
) -> ChangeRequest:
    """With a rule, the request is approved by it. Without one, it waits for staff."""
    return ChangeRequest(
        kind=kind,
        cluster=cluster,
        subject=str(subject),
        tenant=tenant,
        requester=str(actor),
        reason=reason,
        rule=rule,
        changes=list(changes),
        state=State.APPROVED if rule else State.PENDING,
    )


def file_requests(drafts: Iterable[ChangeRequest]) -> list[ChangeRequest]:
    requests = ChangeRequest.objects.bulk_create(drafts, batch_size=500)
    for cluster, kind in {(r.cluster, r.kind) for r in requests if r.state == State.APPROVED}:
        request_approved.send(ChangeRequest, cluster=cluster, kind=kind)
    return requests


def _decide(actor: Actor, request: ChangeRequest, state: State, note: str) -> None:
    actor.require_staff()
    finished_at = timezone.now() if state == State.REJECTED else None
    decided = ChangeRequest.objects.filter(pk=request.pk, state=State.PENDING).update(
        state=state, approver=actor.user, rule=actor.rule, result=note, finished_at=finished_at
    )
    request.refresh_from_db()
    if not decided:
        raise Conflict(f"Request {request.pk} is no longer waiting for approval: it is {request.state}.")
    audit.record(actor, f"request.{state}", request, request.tenant, note=note, changes=request.changes)


@transaction.atomic
def approve_request(actor: Actor, request: ChangeRequest, seen: Sequence[str] | None = None) -> None:
    """A waiting request's changes are kept up to date, so this checks that they are those that were seen."""
    seen = list(request.changes if seen is None else seen)
    _decide(actor, request, State.APPROVED, "")
    if request.changes != seen:
        raise Conflict(f"What request {request.pk} would change is no longer the same. Look at it again.")
    request_approved.send(ChangeRequest, cluster=request.cluster, kind=request.kind)


@transaction.atomic
def reject_request(actor: Actor, request: ChangeRequest, note: str = "") -> None:
    _decide(actor, request, State.REJECTED, note)


def due_requests(cluster: str, kinds: Sequence[str]) -> QuerySet[ChangeRequest]:
    """What a site worker may apply now. One left `applying` belongs to a worker that died."""
    return ChangeRequest.objects.filter(
        Q(approver__isnull=False) | ~Q(rule=""),
        cluster=cluster,
        kind__in=kinds,
        state__in=[State.APPROVED, State.APPLYING],
        not_before__lte=timezone.now(),
    ).order_by("id")


def _these(requests: Iterable[ChangeRequest]) -> QuerySet[ChangeRequest]:
    return ChangeRequest.objects.filter(pk__in=[request.pk for request in requests])


def begin_requests(requests: Iterable[ChangeRequest]) -> None:
    _these(requests).update(state=State.APPLYING, tries=F("tries") + 1)


def finish_request(request: ChangeRequest, result: str, *, failed: bool = False) -> None:
    request.state = State.FAILED if failed else State.APPLIED
    request.result = result
    request.finished_at = timezone.now()
    request.save(update_fields=["state", "result", "changes", "finished_at"])


def postpone_requests(requests: Sequence[ChangeRequest], why: str) -> None:
    """Try again later, and less often the longer it has been failing."""
    if requests:
        tries = min(request.tries for request in requests)
        pause = timedelta(seconds=min(2 ** min(tries, 10), LONGEST_PAUSE_SECONDS))
        _these(requests).filter(state__in=[State.APPROVED, State.APPLYING]).update(
            state=State.APPROVED, result=why, not_before=timezone.now() + pause
        )


def hasten_requests(cluster: str) -> None:
    """What was holding the cluster's requests back may be gone, so end their pauses."""
    now = timezone.now()
    paused = ChangeRequest.objects.filter(cluster=cluster, state=State.APPROVED, not_before__gt=now)
    kinds = set(paused.values_list("kind", flat=True))
    paused.update(not_before=now)
    for kind in kinds:
        request_approved.send(ChangeRequest, cluster=cluster, kind=kind)
