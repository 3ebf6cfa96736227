from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.utils import timezone

from scheduling.actions import states
from scheduling.actions.drafting import Draft, draft_workload
from scheduling.actions.placing import decide, dispatch, lock_placement
from scheduling.fleet import Fleet
from scheduling.models import Workload, WorkloadDependency
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Forbidden, Refused
from tenants.models import AuditEntry, Project

MOST_IN_BULK = 2000


@dataclass(frozen=True, slots=True)
class Order:
    project: Project
    submission: Submission
    idempotency_key: str = ""


def _require_membership(actor: Actor, project: Project) -> None:
    """A job runs as its member's Unix user, so not even staff can submit for a project they aren't in."""
    _ = actor.member_of
    actor.require("submit_work", project)


def preview_workload(actor: Actor, project: Project, submission: Submission) -> Draft:
    """What submitting would do. Nothing is queued, and a request that can never run is not an error."""
    actor.require("submit_work", project)
    return draft_workload(actor, project, submission, Fleet(timezone.now()))


def _earlier(actor: Actor, orders: Sequence[Order]) -> dict[str, Workload]:
    keys = [order.idempotency_key for order in orders if order.idempotency_key]
    if not keys:
        return {}
    earlier = Workload.objects.filter(project__tenant=actor.tenant, user=actor.user, idempotency_key__in=keys)
    return {workload.idempotency_key: workload for workload in earlier}


def _same_request(workload: Workload, order: Order) -> Workload:
    if (workload.project_id, workload.submission) != (order.project.pk, order.submission.as_json()):
        raise Conflict(f"That idempotency key made {workload}, from a different request. Use a new key.")
    return workload


@transaction.atomic
def submit_workloads(actor: Actor, orders: Sequence[Order]) -> list[Workload]:
    """All of them, or none. An order whose key has been seen gets the workload that it made then."""
    if len(orders) > MOST_IN_BULK:
        raise Refused(f"Send at most {MOST_IN_BULK} workloads at once, or use an array.")
    for project in {order.project for order in orders}:
        _require_membership(actor, project)
    lock_placement(actor.member_of)
    by_key, fleet = _earlier(actor, orders), Fleet(timezone.now())
    workloads, drafts, attempts = [], [], []
    for position, order in enumerate(orders, 1):
        try:
            if known := by_key.get(order.idempotency_key):
                workloads.append(_same_request(known, order))
                continue
            draft = draft_workload(actor, order.project, order.submission, fleet)
            if draft.refusal:
                raise Refused(draft.refusal)
        except Refused as error:
            raise type(error)(f"Workload {position}: {error}" if len(orders) > 1 else str(error)) from None
        workload = draft.workload
        if order.idempotency_key:
            workload.idempotency_key, by_key[order.idempotency_key] = order.idempotency_key, workload
        if attempt := decide(workload, draft.dependencies, fleet, 1):
            attempts.append(attempt)
        elif workload.cause:
            raise Refused(f"This can never run. {workload.reason}")
        workloads.append(workload)
        drafts.append(draft)

    new = Workload.objects.bulk_create((draft.workload for draft in drafts), batch_size=500)
    WorkloadDependency.objects.bulk_create(row for draft in drafts for row in draft.dependencies)
    entries = (audit.entry(actor, "workload.submit", w, actor.tenant, project=w.project.slug) for w in new)
    AuditEntry.objects.bulk_create(entries, batch_size=500)
    dispatch(attempts)
    states.announce(new)
    return workloads


def submit_workload(
    actor: Actor, project: Project, submission: Submission, idempotency_key: str = ""
) -> Workload:
    return submit_workloads(actor, [Order(project, submission, idempotency_key)])[0]


def resubmit_workload(actor: Actor, workload: Workload, idempotency_key: str = "") -> Workload:
    """A new workload from the same request."""
    if workload.origin == Workload.Origin.DIRECT:
        raise Refused(f"{workload} was sent straight to Slurm, so Moorage doesn't have its script.")
    submission = Submission(**workload.submission)
    if submission.environment and workload.user != actor.user:
        raise Forbidden(f"The environment of {workload} may hold secrets, so only its owner can resubmit it.")
    return submit_workload(actor, workload.project, submission, idempotency_key)
