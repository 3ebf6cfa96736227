"""Ending work early: because someone asks, or because the right to run it has gone."""

from collections.abc import Iterable, Sequence

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone

from scheduling.actions import states
from scheduling.models import Attempt, Cause, Workload
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.requests import draft_request, file_requests
from tenants.errors import Conflict
from tenants.models import ChangeRequest, Membership, Tenant
from tenants.models.projects import SUBMITTING_ROLES

MAY_CANCEL = "A workload's owner and its project's admins may cancel it"
OFFBOARDING = Actor(rule="the tenant was offboarded")
DEPARTURE = Actor(rule="its owner may no longer submit to the project")
EXPIRY = Actor(rule="its project has expired")


def _request(
    actor: Actor, kind: ChangeRequest.Kind, attempt: Attempt, reason: str, jobs: Sequence[str] = ()
) -> None:
    request = draft_request(
        actor,
        kind,
        attempt.cluster.name,
        reason=reason,
        rule=actor.rule or MAY_CANCEL,
        subject=attempt.pk,
        tenant=attempt.workload.project.tenant,
        changes=jobs,
    )
    file_requests([request])


def request_requeue(rule: Actor, attempt: Attempt, tasks: Sequence[int | None]) -> None:
    """Have Slurm run some of an array's tasks again, or, given [None], a plain job."""
    jobs = [attempt.job_name(task) for task in tasks]
    _request(rule, ChangeRequest.Kind.REQUEUE, attempt, f"Requeue workload {attempt.workload_id}", jobs)


def request_eviction(rule: Actor, attempt: Attempt, tasks: Sequence[int | None]) -> None:
    jobs = [attempt.job_name(task) for task in tasks]
    _request(rule, ChangeRequest.Kind.EVICT, attempt, f"Evict workload {attempt.workload_id}", jobs)


def request_stop(actor: Actor, attempt: Attempt, reason: str) -> None:
    _request(actor, ChangeRequest.Kind.STOP, attempt, reason)


def stop(actor: Actor, attempt: Attempt, reason: str) -> None:
    """One that was never sent ends at once."""
    if attempt.sent_at is None:
        states.end_attempt(attempt, Cause.CANCELLED, "It was cancelled before it reached Slurm.")
    elif attempt.ended_at is None:
        request_stop(actor, attempt, reason)


def give_order(rule: Actor, attempt: Attempt, order: Attempt.Order) -> None:
    """The site worker writes whichever order is the latest, so an earlier one can't overtake it."""
    states.update(attempt, order=order)
    reason = f"Order attempt {attempt.number} of {attempt.workload_id} to {order}"
    _request(rule, ChangeRequest.Kind.ORDER, attempt, reason)


def recall(rule: Actor, attempt: Attempt) -> None:
    """Take a job back to the global queue, unless it has started by the time that its cluster hears."""
    states.update(attempt, recalled=True)
    if attempt.sent_at is None:
        states.end_attempt(attempt, Cause.CANCELLED, "")
    else:
        _request(rule, ChangeRequest.Kind.RECALL, attempt, f"Recall workload {attempt.workload_id}")


def may_cancel(actor: Actor, workload: Workload) -> bool:
    own = actor.user is not None and workload.user_id == actor.user.pk
    return own or actor.can("manage_project", workload.project)


@transaction.atomic
def cancel_workload(actor: Actor, workload: Workload) -> Workload:
    """Returns the workload as it stands. One that is on a cluster ends once Slurm has stopped it."""
    if not may_cancel(actor, workload):
        actor.require("manage_project", workload.project)
    workload = states.locked(Workload.objects.filter(pk=workload.pk)).get()
    if workload.cancelled_by or workload.state == Workload.State.CANCELLED:
        return workload
    if workload.finished:
        raise Conflict(f"{workload} has already {workload.state}.")
    states.update(workload, cancelled_by=str(actor), reason=f"Being cancelled by {actor}.")
    audit.record(actor, "workload.cancel", workload, workload.project.tenant)
    attempts = list(workload.attempts.filter(ended_at=None))
    if not (attempts or workload.moving):
        states.end_workload(workload, Cause.CANCELLED, f"Cancelled by {actor}.")
    for attempt in attempts:
        stop(actor, attempt, f"Cancel workload {workload}")
    states.announce([workload])
    return workload


def cancel_all(actor: Actor, workloads: Iterable[Workload]) -> None:
    for workload in workloads:
        try:
            cancel_workload(actor, workload)
        except Conflict:
            continue  # it ended by itself meanwhile


def cancel_unentitled_work() -> None:
    unfinished = Workload.objects.filter(ended_at=None, cancelled_by="").select_related("project")
    cancel_all(OFFBOARDING, unfinished.filter(project__tenant__state=Tenant.State.OFFBOARDED))
    roles = Membership.objects.filter(
        project=OuterRef("project"), user=OuterRef("user"), role__in=SUBMITTING_ROLES
    )
    departed = ~Q(Exists(roles)) | Q(user__is_active=False)
    cancel_all(DEPARTURE, unfinished.filter(departed, state=Workload.State.QUEUED, user__isnull=False))


def cancel_work_of_expired_projects() -> None:
    """Running batch work finishes, and what waited goes on waiting. The autoscaler drains replicas.

    A cluster may not have closed the account yet, such as where staff approve policy, so what it lets in
    after the expiry is stopped too.
    """
    expiry = F("project__expires_at")
    overdue = Workload.objects.filter(ended_at=None, cancelled_by="", project__expires_at__lte=timezone.now())
    endless = Q(kind=Workload.Kind.NOTEBOOK) | Q(kind=Workload.Kind.SERVICE, kept=False)
    late = Attempt.objects.filter(
        workload=OuterRef("pk"), ended_at=None, started_at__gt=OuterRef("project__expires_at")
    )
    new = Q(Exists(late)) | Q(created_at__gt=expiry, started_at=None)
    cancel_all(EXPIRY, overdue.filter(endless | new).select_related("project"))
