"""Taking workloads from the global queue to a cluster."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from federation.models import Cluster
from scheduling.actions import states
from scheduling.actions.drafting import need_of
from scheduling.fleet import Fleet
from scheduling.models import Attempt, Cause, Workload, WorkloadDependency
from scheduling.sbatch import Condition
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.actions.requests import draft_request, file_requests
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest, Tenant

WITHIN_CONTRACT = "A member may run work within the tenant's contract"
AWAITED = {
    Condition.STARTED: "start",
    Condition.ENDED: "end",
    Condition.SUCCEEDED: "succeed",
    Condition.FAILED: "fail",
}


def lock_placement(tenant: Tenant) -> None:
    """A tenant's work is placed by one transaction at a time, so that two don't take the same room."""
    lock_until_commit(f"placement for {tenant.slug}")


def _met(dependency: WorkloadDependency) -> bool | None:
    """None while it is too early to say."""
    parent, condition = dependency.parent, dependency.condition
    if condition == Condition.STARTED and parent.started_at:
        return True
    if not parent.finished:
        return None
    succeeded = parent.state == Workload.State.SUCCEEDED
    return {Condition.SUCCEEDED: succeeded, Condition.FAILED: not succeeded}.get(Condition(condition), True)


def _held_back(workload: Workload, dependencies: Sequence[WorkloadDependency]) -> bool:
    """Sets the reason, and the cause too if the dependencies can never be met."""
    outcomes = [_met(dependency) for dependency in dependencies]
    one_is_enough = Submission(**workload.submission).spec().any_dependency
    if any(outcomes) if one_is_enough else all(outcomes):
        return False
    hopeless = None not in outcomes if one_is_enough else False in outcomes
    culprit = dependencies[outcomes.index(False if hopeless else None)]
    awaited = f"{culprit.parent_id} to {AWAITED[Condition(culprit.condition)]}"
    workload.reason = f"It waited for {awaited}, which it didn't." if hopeless else f"Waiting for {awaited}."
    workload.cause = Cause.DEPENDENCY if hopeless else ""
    return True


def decide(
    workload: Workload, dependencies: Sequence[WorkloadDependency], fleet: Fleet, number: int
) -> Attempt | None:
    """Say on the workload where it goes or why it waits. Nothing is saved."""
    tenant = workload.project.tenant
    if dependencies and _held_back(workload, dependencies):
        return None
    if closed := fleet.standing(tenant).closed_because:
        workload.reason = closed
        return None
    need = need_of(workload)
    choice = fleet.choose(tenant, need)
    # A dependent job most likely reads what its parent wrote, so it follows where it can.
    if not need.cluster and dependencies and (home := dependencies[0].parent.cluster):
        beside_parent = fleet.choose(tenant, replace(need, cluster=home.name))
        staying = home.membership in (Cluster.Membership.OPEN, Cluster.Membership.CORDONED)
        choice = beside_parent if beside_parent.possible and staying else choice
    if choice.chosen is None:
        workload.reason = choice.reason
        return None
    cluster, model = fleet.clusters[choice.chosen.cluster], choice.chosen.gpu_model
    fleet.take(tenant, need, choice.chosen)
    workload.cluster, workload.unplaced, workload.reason = cluster, False, f"On its way to {cluster}."
    return Attempt(
        workload=workload,
        number=number,
        cluster=cluster,
        gpu_model=model,
        units=choice.chosen.units,
        reason=workload.reason,
    )


def dispatch(attempts: Sequence[Attempt]) -> None:
    """Save new attempts, and ask their clusters' site workers to submit them."""
    Attempt.objects.bulk_create(attempts, batch_size=500)
    file_requests(
        draft_request(
            Actor(attempt.workload.user, attempt.workload.project.tenant),
            ChangeRequest.Kind.SUBMIT,
            attempt.cluster.name,
            reason=f"Attempt {attempt.number} of workload {attempt.workload_id}",
            rule=WITHIN_CONTRACT,
            subject=attempt.pk,
            tenant=attempt.workload.project.tenant,
        )
        for attempt in attempts
    )


@transaction.atomic
def place_waiting() -> None:
    waiting = list(states.locked(Workload.objects.filter(unplaced=True)))
    if not waiting:
        return
    for tenant in sorted({workload.project.tenant for workload in waiting}, key=lambda tenant: tenant.pk):
        lock_placement(tenant)
    fleet = Fleet(timezone.now())
    dependencies = defaultdict(list)
    for row in (
        WorkloadDependency.objects.filter(workload__in=waiting)
        .select_related("parent__cluster")
        .order_by("id")
    ):
        dependencies[row.workload_id].append(row)
    earlier = Attempt.objects.filter(workload__in=waiting).order_by()
    numbers = dict(earlier.values_list("workload").annotate(last=Max("number")))
    attempts, changed = [], []
    for workload in sorted(waiting, key=lambda workload: workload.created_at):
        reason = workload.reason
        if attempt := decide(workload, dependencies[workload.pk], fleet, numbers.get(workload.pk, 0) + 1):
            attempts.append(attempt)
        if attempt or workload.reason != reason or workload.cause:
            workload.save(update_fields=["cluster", "unplaced", "reason", "cause"])
            changed.append(workload)
        if workload.cause:
            states.end_workload(workload, workload.cause, workload.reason)
    dispatch(attempts)
    states.announce(changed)
