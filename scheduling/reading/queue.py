"""Every tenant's waiting and running work, as the snapshot that a cycle decides on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from datetime import timedelta

from django.core.cache import cache
from django.db.models import F, Sum, Value
from django.db.models.functions import Greatest
from redis import RedisError

from federation.models import Volume
from scheduling.demands import Demands
from scheduling.models import Attempt, Run, Workload, WorkloadDependency
from scheduling.placement.snapshot import Place, Queued, Running, Snapshot, Waiting
from scheduling.reading.dependencies import Hold, held_by
from scheduling.reading.fleet import Fleet
from scheduling.reading.jobs import Job, jobs_of
from scheduling.reading.needs import Needs
from scheduling.reading.owners import Owners
from scheduling.reading.terms import tuning
from scheduling.waits import FOR_QUOTA, FOR_TIER, WAITS
from tenants.ledger import Seconds
from tenants.models import Project

RECENTLY = timedelta(days=7)
RECOUNT_SECONDS = 300
NO_TIME_LIMIT = 365 * 24 * 60
UNTRIED = (WAITS["None"], FOR_QUOTA, FOR_TIER)
BULKY = ("submission", "notes")


def _recent_gpus(fleet: Fleet) -> dict[tuple[str, str], float]:
    """The GPUs that each project has used of late, on average."""
    since = fleet.now - RECENTLY

    def count() -> dict[tuple[str, str], float]:
        seconds = Seconds("metered_until", Greatest("started_at", Value(since)))
        runs = Run.objects.filter(metered_until__gt=since).order_by()
        by_project = runs.values_list(
            "attempt__workload__project__tenant__slug", "attempt__workload__project__slug"
        )
        sums = by_project.annotate(total=Sum(F("gpus") * seconds))
        return {(tenant, project): float(total) / RECENTLY.total_seconds() for tenant, project, total in sums}

    try:
        return cache.get_or_set("recent-gpus", count, RECOUNT_SECONDS) or {}
    except RedisError:
        return {}


def may_fail_over(workload: Workload) -> bool:
    return workload.failover != Workload.Failover.NEVER and not workload.cancelled_by


def may_be_recalled(attempt: Attempt) -> bool:
    workload = attempt.workload
    if workload.origin != Workload.Origin.MOORAGE or workload.cancelled_by or attempt.started_at:
        return False
    if attempt.relieves_id:
        return False
    if attempt.remote_id:  # it could start just as it was taken back, and would then run twice
        return workload.restart != Workload.Restart.NOBODY
    # One of an array's tasks could start while the rest were being recalled, and would then run twice.
    return attempt.sent_at is None or bool(attempt.slurm_job_id and not workload.array)


class Queue:
    """Read it outside any scope. Without `global_queue`, it has only the work that is on clusters.

    With `one_cycle`, it has only what bears on the work that waits and on new work in `projects`. A job
    that simply runs is then in neither `workloads` nor `attempts`. It is in the snapshot's `running` only
    if its tenant has such work, since no limit and no fair share reaches across tenants.
    """

    def __init__(
        self,
        fleet: Fleet,
        projects: Collection[Project] = (),
        *,
        global_queue: bool = True,
        one_cycle: bool = False,
    ) -> None:
        self.fleet, self.needs = fleet, Needs(fleet)
        unplaced = Workload.objects.filter(unplaced=True).defer(*BULKY).order_by() if global_queue else ()
        self.workloads = {workload.pk: workload for workload in unplaced}
        open_attempts = Attempt.objects.filter(ended_at=None, cluster__in=fleet.names).order_by()
        steady: list[Job] = []
        if one_cycle:
            # All are read at once, and some of them again, so that none that changes meanwhile is missed.
            jobs = jobs_of(open_attempts)
            stirring = {job.workload_id for job in jobs if self._stirs(job)}
            steady = [job for job in jobs if job.workload_id not in stirring]
            open_attempts = open_attempts.filter(workload__in=stirring)
        on_clusters = list(
            open_attempts.select_related("workload").defer(
                "verdicts", "tasks", "held", "nodes", "report", *(f"workload__{name}" for name in BULKY)
            )
        )
        self.attempts = {attempt.workload_id: attempt for attempt in on_clusters if not attempt.aside}
        self.workloads |= {attempt.workload_id: attempt.workload for attempt in on_clusters}
        self.workloads |= {pk: attempt.workload for pk, attempt in self.attempts.items()}
        # A move's two attempts count once against limits, as its destination.
        self._relieved = {attempt.relieves_id for attempt in on_clusters}

        others = {w.project_id for w in self.workloads.values()} - {project.pk for project in projects}
        projects = [*projects, *Project.objects.filter(pk__in=others).select_related("tenant")]
        tenants = {project.tenant_id for project in projects}
        steady = [job for job in steady if job.tenant_id in tenants and job.pk not in self._relieved]
        others = {job.project_id for job in steady} - {project.pk for project in projects}
        self.owners = Owners(
            fleet, [*projects, *Project.objects.filter(pk__in=others).select_related("tenant")]
        )
        self.holds: dict[str, Hold] = {}
        self.demands: dict[str, Demands] = {}
        self.granted: dict[int, set[Volume]] = {}  # by project, as they are looked up
        self._dependencies: dict[str, list[WorkloadDependency]] = defaultdict(list)
        self._waiting: list[Waiting] = []
        self._running: dict[int, Running] = {}
        self._read_dependencies()
        for workload in list(self.workloads.values()):
            if attempt := self.attempts.get(workload.pk):
                self._add_attempt(attempt)
            elif not workload.moving:
                self.add(workload, self._dependencies.get(workload.pk, ()))
        for attempt in on_clusters:
            if attempt.aside:
                self._add_attempt(attempt)
        for job in steady:
            self._add_running(job, job)

    def _stirs(self, job: Job) -> bool:
        """Whether a cycle may have to do more with it than count what it holds."""
        lost = self.fleet.clusters[self.fleet.names[job.cluster_id]].given_up_at
        return bool(job.waiting or job.aside or job.relieves_id or lost or job.workload_id in self.workloads)

    def _read_dependencies(self) -> None:
        children = [
            pk for pk, w in self.workloads.items() if w.demands.get("has_parents") and not w.started_at
        ]
        if not children:
            return
        rows = (
            WorkloadDependency.objects.filter(workload__in=children).select_related("parent").order_by("id")
        )
        for row in rows.defer(*(f"parent__{name}" for name in BULKY)):
            self._dependencies[row.workload_id].append(row)

    def job_of(
        self,
        workload: Workload,
        dependencies: Sequence[WorkloadDependency] = (),
        queued: Queued | None = None,
        tasks: int = 0,
    ) -> Waiting:
        demands = self.demands[workload.pk] = Demands.from_json(workload.demands)
        parents = dependencies or self._dependencies.get(workload.pk)
        beside = parents[0].parent.cluster_id if parents else None
        return Waiting(
            id=workload.pk,
            owner=self.owners.of(workload.project_id, workload.user_id),
            need=self.needs.of(workload, demands, self.owners.projects[workload.project_id], beside=beside),
            seconds=60 * (workload.minutes or NO_TIME_LIMIT),
            submitted=(workload.created_at or self.fleet.now).timestamp(),
            deadline=workload.deadline.timestamp() if workload.deadline else None,
            tasks=tasks or demands.tasks,
            queued=queued,
        )

    def add(
        self,
        workload: Workload,
        dependencies: Sequence[WorkloadDependency] = (),
        *,
        even_if_held: bool = False,
    ) -> None:
        """Put it in the global queue. It need not have been saved."""
        self.workloads[workload.pk] = workload
        job, closed = (
            self.job_of(workload, dependencies),
            self.owners.standing(workload.project_id).closed_because,
        )
        hold = held_by(dependencies, one_is_enough=self.demands[workload.pk].any_dependency)
        if hold := hold or (Hold(closed) if closed else None):
            self.holds[workload.pk] = hold
        if even_if_held or not hold:
            self._waiting.append(job)

    def _place(self, attempt: Attempt | Job) -> Place:
        return Place(self.fleet.names[attempt.cluster_id], attempt.gpu_model, attempt.reservation)

    def _add_running(self, attempt: Attempt | Job, workload: Workload | Job) -> None:
        if attempt.gpus_held or attempt.units_held:
            started = attempt.started_at or self.fleet.now
            self._running[attempt.pk] = Running(
                owner=self.owners.of(workload.project_id, workload.user_id),
                tier=workload.counted_tier,
                place=self._place(attempt),
                gpus=attempt.gpus_held,
                units=attempt.units_held,
                ends=started.timestamp() + 60 * (workload.minutes or NO_TIME_LIMIT),
            )

    def _add_attempt(self, attempt: Attempt) -> None:
        workload, cluster = attempt.workload, self.fleet.clusters[self.fleet.names[attempt.cluster_id]]
        closed = self.owners.standing(workload.project_id).closed_because
        if cluster.given_up_at:
            # It is superseded only once it has somewhere to go. Until then, its cluster may yet come back.
            if may_fail_over(workload) and not (closed or workload.moving):
                stranded = copy(workload)
                stranded.failing_over = True
                self._waiting.append(self.job_of(stranded))
            return
        if attempt.pk in self._relieved:
            return
        self._add_running(attempt, workload)
        if attempt.waiting and not workload.cancelled_by and not closed:
            named = bool(workload.wanted_cluster_id or workload.reservation_id)
            queued = Queued(
                place=self._place(attempt),
                since=attempt.created_at.timestamp(),
                # Sent again, a job with a --begin of "now+1hour" would wait another hour.
                movable=may_be_recalled(attempt) and not workload.demands.get("begins_later"),
                chosen=workload.origin == Workload.Origin.MOORAGE and not named,
                declined=attempt.reason not in UNTRIED and attempt.slurm_job_id is not None,
            )
            self._waiting.append(self.job_of(workload, queued=queued, tasks=attempt.waiting))

    def snapshot(self, *, without: Collection[int] = ()) -> Snapshot:
        """The attempts in `without` still hold their nodes, but count against no limit."""
        fleet, waiting = self.fleet, tuple(self._waiting)
        rivals = len({job.owner for job in waiting}) > 1
        return Snapshot(
            pools=fleet.pools,
            waiting=waiting,
            # After the attempts: a job that starts in between is then counted twice, and not missed.
            holdings=fleet.holdings(),
            running=tuple(running for pk, running in self._running.items() if pk not in without),
            distances=fleet.distances() if any(job.need.data for job in waiting) else {},
            recent_gpus=_recent_gpus(fleet) if rivals else {},
            tuning=tuning(),
        )
