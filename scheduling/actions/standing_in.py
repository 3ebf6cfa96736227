"""Commitments on a lost cluster follow their work to other clusters, and go home when it has ended.

A stand-in is only as large as the work that wants it, so an idle commitment takes nothing from a busy one.
"""

from collections import Counter
from collections.abc import Sequence

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from scheduling.actions.contracts import CAPACITY_LOCK, sellable_gpus
from scheduling.actions.failover import FAILOVER
from scheduling.actions.policy import refresh_policy
from scheduling.models import Attempt, Commitment, Workload
from scheduling.placement.fit import fit
from scheduling.placement.routes import is_candidate
from scheduling.placement.snapshot import Pool, Waiting
from scheduling.policy.admission import Promise, unsold
from scheduling.policy.weights import UNITS_PER_GPU, whole_gpus
from scheduling.reading.diary import promises_made
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from tenants.actions import audit
from tenants.locks import lock_until_commit
from tenants.tiers import Tier

Key = tuple[str, str, str]  # a tenant, a cluster and a model


def _key(row: Commitment) -> Key:
    return row.contract.tenant.slug, row.cluster.name, row.gpu_model


def _guaranteed_use() -> Counter[Key]:
    """In units. On a cluster that has been given up, only of the work that can't leave."""
    attempts = Attempt.objects.filter(ended_at=None, workload__tier=Tier.GUARANTEED, reservation="")
    staying = Q(cluster__given_up_at=None) | Q(workload__failover=Workload.Failover.NEVER)
    used: Counter[Key] = Counter()
    for tenant, cluster, model, held, units, waiting in attempts.filter(staying).values_list(
        "workload__project__tenant__slug", "cluster__name", "gpu_model", "units_held", "units", "waiting"
    ):
        used[tenant, cluster, model] += held or (units if waiting else 0)
    return used


class _Lender:
    def __init__(self, fleet: Fleet, rows: Sequence[Commitment]) -> None:
        self.fleet, self.promises = fleet, promises_made(fleet.now)
        self.spare: Counter[Key] = Counter({key: -units for key, units in _guaranteed_use().items()})
        self.lent: Counter[int] = Counter()
        self.new: Counter[tuple[Commitment, str]] = Counter()
        self.lost = [row for row in rows if row.cluster.given_up_at and not row.stands_in_for]
        for row in rows:
            if row.stands_in_for_id and row.cluster.given_up_at:
                continue
            self.spare[_key(row)] += row.gpus * UNITS_PER_GPU
            if row.stands_in_for:
                self.lent[row.stands_in_for.pk] += row.gpus
                self.spare[_key(row.stands_in_for)] -= row.gpus * UNITS_PER_GPU

    def _borrow(self, home: Commitment, pool: Pool, gpus: int) -> bool:
        """The GPUs have to be unsold there for the rest of the term."""
        name = pool.place.cluster
        if gpus > min(home.gpus - self.lent[home.pk], self.spare[_key(home)] // UNITS_PER_GPU):
            return False
        promise = Promise(name, home.gpu_model, gpus, self.fleet.now, home.ends)
        capacity = {name: sellable_gpus(home.gpu_model, home.contract.tenant).get(name, 0)}
        if unsold(promise, capacity, self.promises)[name] < gpus:
            return False
        self.promises.append(promise)
        self.new[home, name] += gpus
        self.lent[home.pk] += gpus
        self.spare[_key(home)] -= gpus * UNITS_PER_GPU
        self.spare[home.contract.tenant.slug, name, home.gpu_model] += gpus * UNITS_PER_GPU
        return True

    def serve(self, job: Waiting) -> bool:
        """Find room for one job, or one task: under what its tenant has, or else on a standby first."""
        options = [
            (home, pool, (job.owner.tenant, *pool.place[:2]), found.units)
            for home in self.lost
            if home.contract.tenant.slug == job.owner.tenant
            for pool in sorted(self.fleet.pools, key=lambda pool: not pool.standby)
            if pool.online and not pool.closed and pool.place.gpu_model == home.gpu_model
            if is_candidate(job.need, pool) and not (found := fit(job.need, pool)).obstacle
        ]
        for home, pool, key, units in sorted(options, key=lambda option: self.spare[option[2]] < option[3]):
            if self.spare[key] >= units or self._borrow(home, pool, whole_gpus(units - self.spare[key])):
                self.spare[key] -= units
                return True
        return False


def _hand_back(row: Commitment, keep: int, fleet: Fleet) -> None:
    assert row.stands_in_for is not None
    audit.record(FAILOVER, "commitment.return", row, row.contract.tenant, still_in_use=keep)
    Commitment.objects.filter(pk=row.pk).update(ends=fleet.now)
    if keep:
        row.pk, row.gpus, row.starts = None, keep, fleet.now
        row.save()
    refresh_policy(FAILOVER, "A commitment is moving back", [row.cluster, row.stands_in_for.cluster])


@transaction.atomic
def move_commitments() -> None:
    now = timezone.now()
    in_force = Commitment.objects.filter(starts__lt=now, ends__gt=now)
    if not in_force.filter(Q(cluster__given_up_at__isnull=False) | Q(stands_in_for__isnull=False)).exists():
        return
    lock_until_commit(CAPACITY_LOCK)
    rows = list(in_force.select_related("contract__tenant", "cluster", "stands_in_for__cluster"))
    fleet = Fleet(now)
    lender = _Lender(fleet, rows)
    waiting = Queue(fleet).snapshot().waiting if lender.lost else ()
    owed = [
        job
        for job in waiting
        if job.need.tier == Tier.GUARANTEED and not (job.queued or job.need.reservation)
    ]
    hopeless = set()
    for job in sorted(owed, key=lambda job: (not job.need.failing_over, job.submitted)):
        kind = job.need, job.owner.tenant
        if kind not in hopeless and not all(lender.serve(job) for _ in range(job.tasks)):
            hopeless.add(kind)

    for row in (row for row in rows if row.stands_in_for):
        idle = (
            row.gpus if row.cluster.given_up_at else min(row.gpus, lender.spare[_key(row)] // UNITS_PER_GPU)
        )
        if idle > 0:
            lender.spare[_key(row)] -= idle * UNITS_PER_GPU
            _hand_back(row, row.gpus - idle, fleet)
    for (home, name), gpus in lender.new.items():
        terms = {"contract": home.contract, "gpu_model": home.gpu_model, "starts": now, "ends": home.ends}
        row = Commitment.objects.create(cluster=fleet.clusters[name], gpus=gpus, stands_in_for=home, **terms)
        audit.record(FAILOVER, "commitment.failover", row, home.contract.tenant, lost=home.cluster.name)
        refresh_policy(FAILOVER, f"A commitment moved off {home.cluster}", [row.cluster])
