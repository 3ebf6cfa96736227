"""Taking work and commitments off a cluster that has been given up, and commitments back when it returns."""

from collections import Counter
from datetime import datetime

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from scheduling.actions import states
from scheduling.actions.contracts import CAPACITY_LOCK, sellable_gpus
from scheduling.actions.policy import refresh_policy
from scheduling.models import Attempt, Cause, Commitment, Workload
from scheduling.policy.admission import Promise, unsold
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.diary import promises_made
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import may_fail_over
from tenants.access import Actor
from tenants.actions import audit
from tenants.locks import lock_until_commit
from tenants.tiers import Tier

FAILOVER = Actor(rule="work leaves a cluster that is lost")


def supersede(attempt: Attempt) -> None:
    """Its job may still be running. It is cancelled, and billed up to the last contact, when that returns."""
    workload, cluster = attempt.workload, attempt.cluster
    audit.record(FAILOVER, "workload.failover", workload, workload.project.tenant, cluster=cluster.name)
    states.end_attempt(attempt, Cause.CLUSTER_LOST, f"{cluster} was lost.", billed_until=cluster.last_seen_at)


def _outlook(attempt: Attempt) -> str:
    lost, workload = f"{attempt.cluster} is lost", attempt.workload
    if may_fail_over(workload):
        return f"{lost}. It will start elsewhere as soon as there is room."
    if workload.origin == Workload.Origin.DIRECT:
        return f"{lost}. It was sent straight to Slurm, so Moorage can't run it elsewhere."
    return f"{lost}. It may still be running there, and may not run twice, so it waits."


@transaction.atomic
def leave_lost_clusters() -> None:
    """What was never sent is placed again, and what nobody wants is let go. Cycles move the rest."""
    stranded = Attempt.objects.filter(ended_at=None, cluster__given_up_at__isnull=False)
    unsent = Q(sent_at=None) & (
        Q(workload__wanted_cluster=None) | ~Q(workload__failover=Workload.Failover.NEVER)
    )
    untold = Q(sent_at__isnull=False) & ~Q(reason__contains=" is lost. ")
    due = stranded.filter((unsent & Q(workload__reservation=None)) | untold | ~Q(workload__cancelled_by=""))
    ids = list(due.values_list("pk", flat=True))
    attempts = (
        [a for a in states.locked_attempts(ids) if not a.ended_at and a.cluster.given_up_at] if ids else []
    )
    for attempt in attempts:
        if attempt.workload.cancelled_by or attempt.sent_at is None:
            supersede(attempt)
        else:
            states.show_attempt(attempt, Attempt.State.UNKNOWN, _outlook(attempt))
    states.announce(attempt.workload for attempt in attempts)


def _guaranteed_use(*, staying: bool) -> Counter[tuple[int, int, str]]:
    """In units, by tenant, cluster and model. With `staying`, only of work that can't fail over."""
    attempts = Attempt.objects.filter(ended_at=None, workload__tier=Tier.GUARANTEED, reservation="")
    attempts = attempts.filter(workload__failover=Workload.Failover.NEVER) if staying else attempts
    used: Counter[tuple[int, int, str]] = Counter()
    for tenant, cluster, model, held, units, waiting in attempts.values_list(
        "workload__project__tenant", "cluster", "gpu_model", "units_held", "units", "waiting"
    ):
        used[tenant, cluster, model] += held or (units if waiting and not staying else 0)
    return used


def _stand_in(fleet: Fleet, commitment: Commitment, gpus: int) -> None:
    """On clusters that have the model unsold for the rest of the term, a standby first."""
    tenant, model = commitment.contract.tenant, commitment.gpu_model
    capacity = {
        name: n for name, n in sellable_gpus(model, tenant).items() if fleet.clusters[name].takes_work
    }
    left = unsold(Promise("", model, gpus, fleet.now, commitment.ends), capacity, promises_made(fleet.now))
    for name in sorted(
        left, key=lambda name: (left[name] < gpus, not fleet.clusters[name].standby, -left[name])
    ):
        if taken := min(gpus, left[name]):
            row = Commitment.objects.create(
                contract=commitment.contract,
                cluster=fleet.clusters[name],
                gpu_model=model,
                gpus=taken,
                starts=fleet.now,
                ends=commitment.ends,
                stands_in_for=commitment,
            )
            audit.record(FAILOVER, "commitment.failover", row, tenant, lost=commitment.cluster.name)
            refresh_policy(FAILOVER, f"A commitment moved off {commitment.cluster}", [row.cluster])
            gpus -= taken


def _hand_back(row: Commitment, keep: int, now: datetime) -> None:
    assert row.stands_in_for is not None
    audit.record(FAILOVER, "commitment.return", row, row.contract.tenant, still_in_use=keep)
    Commitment.objects.filter(pk=row.pk).update(ends=now)
    if keep:
        row.pk, row.gpus, row.starts = None, keep, now
        row.save()
    refresh_policy(FAILOVER, "A commitment is moving back", [row.cluster, row.stands_in_for.cluster])


@transaction.atomic
def move_commitments() -> None:
    """A stand-in lasts until its commitment's cluster is back, and the work that runs on it has ended."""
    now = timezone.now()
    concerned = Commitment.objects.filter(
        Q(cluster__given_up_at__isnull=False) | Q(stands_in_for__isnull=False), starts__lt=now, ends__gt=now
    ).select_related("contract__tenant", "cluster", "stands_in_for__cluster")
    if not concerned.exists():
        return
    lock_until_commit(CAPACITY_LOCK)
    rows = list(concerned.order_by(F("stands_in_for").asc(nulls_last=True), "pk"))
    fleet, used, staying = Fleet(now), _guaranteed_use(staying=False), _guaranteed_use(staying=True)
    own = Commitment.objects.filter(stands_in_for=None, starts__lte=now, ends__gt=now)
    for tenant, cluster, model, gpus in own.values_list("contract__tenant", "cluster", "gpu_model", "gpus"):
        used[tenant, cluster, model] -= gpus * UNITS_PER_GPU
    lent: Counter[int] = Counter()
    for row in rows:
        key = row.contract.tenant_id, row.cluster_id, row.gpu_model
        if home := row.stands_in_for:
            keep = min(row.gpus, max(0, -(-used[key] // UNITS_PER_GPU)))
            used[key] -= keep * UNITS_PER_GPU
            if row.cluster.given_up_at:
                keep = 0
            elif home.cluster.given_up_at:
                keep = row.gpus
            if keep < row.gpus:
                _hand_back(row, keep, now)
            lent[home.pk] += keep
        else:
            stuck = min(row.gpus, -(-staying[key] // UNITS_PER_GPU))
            staying[key] -= stuck * UNITS_PER_GPU
            if (gpus := row.gpus - stuck - lent[row.pk]) > 0:
                _stand_in(fleet, row, gpus)
