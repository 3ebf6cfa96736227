"""Recording how long guaranteed work waits for the operator. Call it outside any scope."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.db.models import Exists, Max, OuterRef, Q, QuerySet

from billing.levels.outages import owed_gpus
from billing.models.levels import LastLook, Wait
from scheduling.holding import AT_WORK
from scheduling.models import Workload
from scheduling.placement.routes import Routes
from scheduling.placement.snapshot import Place, Pool, Waiting
from scheduling.placement.tally import GUARANTEED, Tally
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue, may_fail_over
from tenants.tiers import Tier

# A workload is stamped before its transaction commits, so one look reaches back into the last.
OVERLAP = timedelta(minutes=5)


def _closed_for_repairs(fleet: Fleet) -> dict[Place, list[float]]:
    """When each announced window begins that leaves a pool fewer GPUs than are reserved on it."""
    owed, closed = owed_gpus(fleet.now) if fleet.maintenance else {}, defaultdict(list)
    for window in fleet.maintenance:
        names = set(window.nodes)
        for pool in (
            pool for pool in fleet.pools if pool.place.cluster == fleet.names.get(window.cluster_id)
        ):
            spared = [node.gpus for node in pool.nodes if node.name not in names]
            reserved = owed.get(pool.place[:2])
            if reserved and len(spared) < len(pool.nodes) and sum(spared) < reserved.total():
                closed[pool.place].append(window.starts.timestamp())
    return closed


def _stranded(queue: Queue) -> Iterator[Waiting]:
    """The scheduler forgets what is queued on a lost cluster and can't leave. It waits all the same."""
    for attempt in queue.attempts.values():
        workload, cluster = attempt.workload, queue.fleet.clusters[queue.fleet.names[attempt.cluster_id]]
        closed = queue.owners.standing(workload.project_id).closed_because
        if cluster.given_up_at and attempt.waiting and not (closed or may_fail_over(workload)):
            yield queue.job_of(workload)


def _within_reach(job: Waiting, pool: Pool) -> bool:
    if pool.place.reservation:
        return False
    if job.queued is None or job.queued.movable:
        return True
    place = job.queued.place
    return pool.place.cluster == place.cluster and place.gpu_model in ("", pool.place.gpu_model)


def _owed_a_start(now: datetime, ids: set[str]) -> dict[str, str]:
    """Those that the tenant's own commitment and quotas have room for, each with a GPU model.

    The queue leaves out what a dependency, a hold, a start time, or the tenant's standing keeps back.
    """
    queue = Queue(fleet := Fleet(now))
    snapshot, closed = queue.snapshot(), _closed_for_repairs(fleet)
    tally, routes, owed = Tally(snapshot.running), Routes(snapshot.pools), {}
    jobs = (job for job in (*snapshot.waiting, *_stranded(queue)) if job.id in ids)
    for job in sorted(jobs, key=lambda job: (not job.queued, job.submitted)):
        ends = now.timestamp() + job.seconds
        open_to_it = (
            (route, pool)
            for route in routes.of(job.need, job.owner)
            if not tally.blocker(route.charges, GUARANTEED)
            for pool, _ in route.options
            if _within_reach(job, pool) and all(ends <= starts for starts in closed.get(pool.place, ()))
        )
        if found := next(open_to_it, None):
            tally.charge(found[0].charges, GUARANTEED)
            owed[job.id] = found[1].place.gpu_model
    return owed


def _covered() -> QuerySet[Workload]:
    return Workload.objects.filter(tier=Tier.GUARANTEED, reservation=None, gpus__gt=0).order_by()


def _ready_at(workload: Workload, looked: datetime) -> datetime | None:
    """A job that has arrived since the last look has waited from then, however long the workers were away."""
    deferred = workload.demands.get("has_parents") or workload.demands.get("begins_later")
    ours = workload.origin == Workload.Origin.MOORAGE
    return workload.created_at if ours and not deferred and workload.created_at > looked else None


def _close(waits: Sequence[Wait], now: datetime) -> None:
    """Those whose work has started, or ended without."""
    facts = Workload.objects.filter(pk__in=[wait.workload_id for wait in waits]).order_by()
    # A move's destination starts beside work that is running, so its start ends no wait.
    latest = facts.values_list("pk", "state", "ended_at", "ran_on_model").annotate(
        began=Max("attempts__started_at", filter=Q(attempts__relieves=None))
    )
    known = {pk: rest for pk, *rest in latest}
    counted = dict(
        Wait.objects.filter(workload__in=known, started=True)
        .order_by()
        .values_list("workload")
        .annotate(Max("until"))
    )
    for wait in waits:
        state, ended, model, began = known[wait.workload_id]
        # When Slurm itself requeues a job, the attempt keeps the time of its first start.
        anew = began and (wait.workload_id not in counted or began > counted[wait.workload_id])
        wait.started = bool(anew or state in (*AT_WORK, Workload.State.SUCCEEDED))
        at = min(now, began if anew else ended or now)
        wait.since = wait.since or at
        wait.until, wait.gpu_model = max(wait.since, at), wait.gpu_model or model
    Wait.objects.bulk_update(waits, ["since", "until", "started", "gpu_model"], batch_size=500)


def record_waits(now: datetime) -> None:
    looked = LastLook.objects.values_list("at", flat=True).first() or now
    LastLook.objects.update_or_create(defaults={"at": now})
    # Silence says nothing about a running job, until its cluster is given up and it has to start again.
    leaving = Q(cluster__given_up_at__isnull=False) & ~Q(failover=Workload.Failover.NEVER)
    silent = Q(state=Workload.State.UNKNOWN) & (Q(started_at=None) | leaving)
    not_running = Q(state__in=[Workload.State.QUEUED, Workload.State.STARTING]) | silent
    lean = _covered().select_related("project").defer("submission", "notes")
    waiting = lean.filter(not_running, ended_at=None).in_bulk()
    owed = _owed_a_start(now, set(waiting)) if waiting else {}
    owed |= {pk: w.ran_on_model for pk, w in waiting.items() if w.state == Workload.State.STARTING}

    # Each gets a row when it is first seen, even if it has already started.
    unseen = lean.filter(
        ~Exists(Wait.objects.filter(workload=OuterRef("pk"))), created_at__gt=looked - OVERLAP
    )
    fresh = {w.pk: w for w in unseen if w.pk in waiting or w.started_at}
    waits = {wait.workload_id: wait for wait in Wait.objects.filter(until=None)}
    new = [
        Wait(tenant_id=workload.project.tenant_id, workload_id=pk)
        for pk, workload in (waiting | fresh).items()
        if pk not in waits
    ]
    waits |= {wait.workload_id: wait for wait in Wait.objects.bulk_create(new, batch_size=500)}

    changed = []
    for pk, wait in waits.items():
        ready = _ready_at(fresh[pk], looked) if pk in fresh else None
        if pk not in waiting:
            wait.since = wait.since or ready
        elif pk in owed and not wait.since:
            wait.since, wait.gpu_model = ready or now, owed[pk]
            changed.append(wait)
        elif pk not in owed and wait.since:
            wait.until = now
            changed.append(wait)
    Wait.objects.bulk_update(changed, ["since", "until", "gpu_model"], batch_size=500)
    Wait.objects.bulk_create(
        Wait(tenant_id=w.tenant_id, workload_id=w.workload_id) for w in changed if w.until
    )
    _close([wait for pk, wait in waits.items() if pk not in waiting], now)
