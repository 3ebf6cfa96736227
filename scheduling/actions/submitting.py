from collections.abc import Sequence
from dataclasses import dataclass, replace

from django.db import transaction
from django.utils import timezone
from django_scopes import scopes_disabled

from scheduling import queues
from scheduling.actions import states
from scheduling.actions.dispatching import dispatch
from scheduling.actions.drafting import Draft, Drafter
from scheduling.actions.placing import attempt_for, carry_out, lock_placement, outlooks
from scheduling.keeping import Keeping
from scheduling.models import Workload, WorkloadDependency
from scheduling.placement.cycle import decide
from scheduling.placement.decision import Step
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Forbidden, Refused
from tenants.models import Project

MOST_IN_BULK = 2000
LONG_QUEUE = 300


@dataclass(frozen=True, slots=True)
class Order:
    project: Project
    submission: Submission
    idempotency_key: str = ""
    kept: Keeping | None = None


def _require_membership(actor: Actor, project: Project) -> None:
    """A job runs as its member's Unix user, so not even staff can submit for a project they aren't in."""
    _ = actor.member_of
    actor.require("submit_work", project)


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
    projects = {order.project for order in orders}
    for project in projects:
        _require_membership(actor, project)
    lock_placement()
    by_key = _earlier(actor, orders)
    with scopes_disabled():
        # Behind a long queue, only what binds at once is placed here, and the rest by the worker's cycle.
        ahead = len(Workload.objects.filter(unplaced=True).order_by().values("pk")[: LONG_QUEUE + 1])
        crowded = ahead > LONG_QUEUE
        queue = Queue(Fleet(timezone.now()), projects, global_queue=0 < ahead <= LONG_QUEUE, one_cycle=True)
    drafter, workloads, drafts = Drafter(actor, queue), [], []
    for position, order in enumerate(orders, 1):
        try:
            if known := by_key.get(order.idempotency_key):
                workloads.append(_same_request(known, order))
                continue
            draft = drafter.draft(order.project, order.submission, order.kept)
            if draft.refusal:
                raise Refused(draft.refusal)
        except Refused as error:
            raise type(error)(f"Workload {position}: {error}" if len(orders) > 1 else str(error)) from None
        workload = draft.workload
        if order.idempotency_key:
            workload.idempotency_key, by_key[order.idempotency_key] = order.idempotency_key, workload
        workloads.append(workload)
        drafts.append(draft)
    if drafts:
        _enter(actor, queue, drafts, crowded=crowded)
    return workloads


@scopes_disabled()
def _enter(actor: Actor, queue: Queue, drafts: Sequence[Draft], *, crowded: bool) -> None:
    """Run a cycle with the new workloads in it, and save them as it leaves them."""
    new = {draft.workload.pk: draft.workload for draft in drafts}
    for draft in drafts:
        if draft.workload.wanted_cluster_id or draft.workload.reservation_id or not crowded:
            queue.add(draft.workload, draft.dependencies)
        else:
            draft.workload.reason = "Waiting for the scheduler's next cycle."
    decisions = decide(queue.snapshot(), queue.fleet.now.timestamp())
    ours = [decision for decision in decisions if decision.job.id in new]
    attempts = [attempt_for(queue, decision, 1) for decision in ours if decision.step != Step.WAIT]
    for pk, (reason, starts) in outlooks(queue, ours).items():
        if pk in new:
            new[pk].reason, new[pk].estimated_start = reason or "", starts

    Workload.objects.bulk_create(new.values(), batch_size=500)
    WorkloadDependency.objects.bulk_create(row for draft in drafts for row in draft.dependencies)
    entries = (
        audit.entry(actor, "workload.submit", w, actor.tenant, project=w.project.slug) for w in new.values()
    )
    audit.record_all(entries)
    dispatch(attempts)
    if crowded:
        queues.wake(queues.PLACE, queues.CONTROL)
    else:
        carry_out(queue, decisions, but_for=new)
    if len(decisions) == len(ours) == 1 and ours[0].step != Step.START:
        # What it waits for may have ended since the last poll.
        for cluster in {pool.place.cluster for route in ours[0].routes for pool, _ in route.options}:
            queues.wake(queues.WATCH_CLUSTER, queues.site(cluster), cluster)
    states.announce(new.values())


def submit_workload(
    actor: Actor, project: Project, submission: Submission, idempotency_key: str = ""
) -> Workload:
    return submit_workloads(actor, [Order(project, submission, idempotency_key)])[0]


def resubmit_workload(actor: Actor, workload: Workload, idempotency_key: str = "") -> Workload:
    """A new workload from the same request."""
    if workload.origin == Workload.Origin.DIRECT:
        raise Refused(f"{workload} was sent straight to Slurm, so Moorage doesn't have its script.")
    if workload.kind == Workload.Kind.LOAN:
        raise Refused(f"{workload} is a loan. Ask for another with: moorage kubernetes borrow")
    if workload.kept:
        raise Refused(
            f"Moorage made {workload} for a notebook, a model, a service or an evaluation. "
            "Start that instead."
        )
    submission = Submission(**workload.submission)
    if submission.environment and workload.user != actor.user:
        raise Forbidden(f"The environment of {workload} may hold secrets, so only its owner can resubmit it.")
    passed = workload.deadline and workload.deadline <= timezone.now()
    if passed and not submission.deadline.lower().startswith("now"):
        submission = replace(submission, deadline="")
    return submit_workload(actor, workload.project, submission, idempotency_key)
