"""Ending work early: because someone asks, or because the right to run it has gone."""

from collections import Counter
from collections.abc import Iterable, Sequence

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from scheduling.actions import states
from scheduling.models import Attempt, Cause, Commitment, Workload
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.requests import draft_request, file_requests
from tenants.errors import Conflict
from tenants.models import ChangeRequest, Membership, Tenant
from tenants.models.projects import SUBMITTING_ROLES
from tenants.tiers import Tier

MAY_CANCEL = "A workload's owner and its project's admins may cancel it"
OFFBOARDING = Actor(rule="the tenant was offboarded")
DEPARTURE = Actor(rule="its owner may no longer submit to the project")
OVER_COMMITMENT = Actor(rule="guaranteed work stays within the commitment")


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


def request_recall(rule: Actor, attempt: Attempt) -> None:
    """Take a job out of Slurm's queue, unless it has started by then."""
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
    attempt = workload.attempts.filter(ended_at=None).first()
    if attempt is None:
        states.end_workload(workload, Cause.CANCELLED, f"Cancelled by {actor}.")
    elif attempt.sent_at is None:
        states.end_attempt(attempt, Cause.CANCELLED, "It was cancelled before it reached Slurm.")
    else:
        _request(actor, ChangeRequest.Kind.STOP, attempt, f"Cancel workload {workload}")
    states.announce([workload])
    return workload


def _cancel_all(actor: Actor, workloads: Iterable[Workload]) -> None:
    for workload in workloads:
        try:
            cancel_workload(actor, workload)
        except Conflict:
            continue  # it ended by itself meanwhile


def cancel_unentitled_work() -> None:
    unfinished = Workload.objects.filter(ended_at=None, cancelled_by="").select_related("project")
    _cancel_all(OFFBOARDING, unfinished.filter(project__tenant__state=Tenant.State.OFFBOARDED))
    roles = Membership.objects.filter(
        project=OuterRef("project"), user=OuterRef("user"), role__in=SUBMITTING_ROLES
    )
    departed = ~Q(Exists(roles)) | Q(user__is_active=False)
    _cancel_all(DEPARTURE, unfinished.filter(departed, state=Workload.State.QUEUED, user__isnull=False))


def _evict(attempt: Attempt, gpus: int) -> None:
    workload = attempt.workload
    states.update(attempt, evicted=True)
    audit.record(OVER_COMMITMENT, "workload.evict", workload, workload.project.tenant)
    if workload.restart != Workload.Restart.SLURM:
        _request(
            OVER_COMMITMENT, ChangeRequest.Kind.STOP, attempt, f"Workload {workload} is over the commitment"
        )
        return
    tasks = sorted(int(task) for task, (_, state) in attempt.tasks.items() if state == "running")
    # Of an array, only the last tasks, and only as many as it takes.
    keep = len(tasks) * (attempt.gpus_held - gpus) // attempt.gpus_held if attempt.gpus_held else 0
    request_requeue(OVER_COMMITMENT, attempt, tasks[keep:] or [None])


@transaction.atomic
def evict_over_commitment() -> None:
    """Nothing in Slurm can preempt guaranteed work, so when a commitment ends or shrinks, Moorage does."""
    now = timezone.now()
    room: Counter[tuple[int, int, str]] = Counter()
    for row in Commitment.objects.filter(starts__lte=now, ends__gt=now).select_related("contract"):
        room[row.contract.tenant_id, row.cluster_id, row.gpu_model] += row.gpus
    running = Attempt.objects.filter(
        ended_at=None, state=Attempt.State.RUNNING, workload__tier=Tier.GUARANTEED, evicted=False
    ).exclude(gpus_held=0, workload__gpus__gt=0)
    columns = ("pk", "gpus_held", "workload__project__tenant", "cluster", "gpu_model")
    excess = {}
    for pk, gpus, tenant, cluster, model in running.order_by("started_at", "pk").values_list(*columns):
        place = tenant, cluster, model
        if place not in room or gpus > room[place]:
            excess[pk] = gpus - room.get(place, 0)
        else:
            room[place] -= gpus
    for attempt in states.locked_attempts(excess) if excess else ():
        if attempt.ended_at is None and not attempt.workload.cancelled_by:
            _evict(attempt, excess[attempt.pk])
