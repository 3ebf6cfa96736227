"""From a submission to a workload that isn't saved yet: what it needs, and whether it could ever run."""

import posixpath
import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

from django.db.models import Q

from federation.actions.clusters import find_cluster
from federation.actions.volumes import volumes_of
from federation.slurm import hostlist
from scheduling.actions.directives import read_moment, with_directives
from scheduling.demands import Demands
from scheduling.keeping import Keeping
from scheduling.models import Reservation, Workload, WorkloadDependency
from scheduling.moves.live import why_never_live
from scheduling.placement.routes import Routes
from scheduling.placement.verdicts import why_never
from scheduling.reading.dependencies import held_by
from scheduling.reading.queue import Queue
from scheduling.sbatch import Dependency, JobSpec
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.errors import Refused
from tenants.models import Project
from tenants.tiers import Tier

REQUEUES_ITSELF = re.compile(r"^[^#\n]*\bscontrol\s+requeue", re.MULTILINE)


@dataclass(frozen=True)
class Draft:
    workload: Workload
    dependencies: tuple[WorkloadDependency, ...]
    refusal: str  # why it can never run; empty when it can


def option(spec: JobSpec, name: str) -> str:
    return next((text.partition("=")[2] for text in spec.options if text.startswith(f"--{name}=")), "")


def fewest_nodes(workload: Workload, spec: JobSpec) -> bool:
    """Given a range, Slurm tries for the most nodes, and waits for ever if those pass the tier's limit."""
    return "-" in option(spec, "nodes") and workload.tier != Tier.RECLAIMABLE


def _parent(actor: Actor, dependency: Dependency) -> Workload:
    target = dependency.target.partition("_")[0]
    named = Q(attempts__slurm_job_id=int(target)) if target.isdecimal() else Q(pk=target)
    parents = list(Workload.objects.filter(named, project__in=actor.projects()).distinct()[:2])
    if not parents:
        raise Refused(f"The dependency {target} is not a workload or a Slurm job that you can see.")
    if len(parents) > 1:
        raise Refused(f"Slurm job {target} could be {parents[0]} or {parents[1]}. Name the workload instead.")
    return parents[0]


def _restarted_by(spec: JobSpec, movable: str) -> Workload.Restart:
    if movable == Workload.Movable.LIVE and spec.requeue is False:
        return Workload.Restart.NOBODY
    if movable in Workload.STREAMING or (movable and spec.requeue is False):
        return Workload.Restart.MOORAGE
    if spec.requeue is False:
        return Workload.Restart.NOBODY
    # Only Slurm can restart one task of an array.
    if spec.requeue or spec.array or REQUEUES_ITSELF.search(spec.script):
        return Workload.Restart.SLURM
    return Workload.Restart.MOORAGE


def _failover(asked: Submission, spec: JobSpec, demands: Demands) -> str:
    """Unless it says otherwise, work stays with a cluster or a folder that it named."""
    stays = spec.requeue is False or asked.cluster or demands.local_directory
    if asked.reservation or (stays and not asked.failover):
        return Workload.Failover.NEVER
    return asked.failover or Workload.Failover.ANYWHERE


def _deadline(asked: Submission, spec: JobSpec, now: datetime) -> datetime | None:
    deadline = read_moment(asked.deadline or option(spec, "deadline"), now)
    if asked.deadline and (deadline is None or deadline <= now):
        raise Refused(
            "The deadline has to be a time to come, such as 2030-03-01T12:00Z or now+6hours.", "deadline"
        )
    return deadline


class Drafter:
    """Drafts for one actor, on one look at the fleet."""

    def __init__(self, actor: Actor, queue: Queue) -> None:
        self.actor, self.queue, self.fleet = actor, queue, queue.fleet
        self._routes = Routes(self.fleet.pools)
        self._usable = cache(lambda project: {volume.name: volume.path for volume in volumes_of(project)})

    def _reservation(self, project: Project, asked: Submission, notes: list[str]) -> Reservation | None:
        if not asked.reservation:
            return None
        row = self.fleet.reservations.get(asked.reservation)
        if row is None or row.project_id != project.pk:
            raise Refused(
                f"Project {project.slug} holds no reservation {asked.reservation[:40]!r}.", "reservation"
            )
        if asked.tier not in ("", Tier.GUARANTEED):
            notes.append("Work in a reservation is guaranteed, so the tier was dropped.")
        return row

    def _demands(self, project: Project, asked: Submission, spec: JobSpec) -> Demands:
        usable = self._usable(project) if asked.volumes or spec.directory else {}
        if unknown := set(asked.volumes) - usable.keys():
            known = ", ".join(usable) or "none"
            raise Refused(
                f"The project has no volume {min(unknown)[:40]!r}. Its volumes are: {known}.", "volumes"
            )
        directory = f"{posixpath.normpath(spec.directory)}/"
        under = [name for name, path in usable.items() if directory.startswith(f"{path}/")]
        holder = sorted(under, key=lambda name: len(usable[name]))[-1:]
        tasks, throttle = len(spec.array_tasks) or 1, int(spec.array.partition("%")[2] or 0)
        laid_out = spec.nodelist or any(option(spec, name) for name in ("nodes", "ntasks-per-node"))
        return Demands(
            shape=spec.shape,
            tasks=min(tasks, throttle or tasks),
            last_task=max(spec.array_tasks, default=0),
            vendor=asked.gpu_vendor,
            gpu_memory_gb=asked.gpu_memory or 0,
            precision=asked.precision,
            region=asked.region,
            volumes=tuple(sorted({*asked.volumes, *holder})),
            constraint=spec.constraint,
            nodelist=hostlist.expand(spec.nodelist),
            exclude=hostlist.expand(spec.exclude),
            container=bool(spec.container_image or asked.container_image),
            local_directory=spec.directory.startswith(("/", "~")) and not holder,
            begins_later=bool(option(spec, "begin")),
            has_parents=bool(spec.dependencies),
            any_dependency=spec.any_dependency,
            spreads=bool(option(spec, "gpus") or option(spec, "gpus-per-task")) and not laid_out,
        )

    def _remarks(self, workload: Workload, spec: JobSpec, demands: Demands) -> list[str]:
        notes = []
        if tasks := [wanted.target for wanted in spec.dependencies if "_" in wanted.target]:
            notes.append(f"The dependency on the task {tasks[0]} waits for its whole array.")
        if workload.movable in Workload.SAVING and spec.requeue is False:
            notes.append(
                "Movable work saves when it is preempted, so it runs again in spite of --no-requeue."
            )
        if fewest_nodes(workload, spec):
            notes.append(
                f"The {workload.tier} tier has a limit, so the job takes the fewest nodes of its range."
            )
        here = (node.name for pool in self.fleet.pools for node in pool.nodes)
        if foreign := sorted(set(demands.exclude).difference(here)) if demands.exclude else ():
            notes.append(f"--exclude={hostlist.compress(foreign)[:200]} was dropped: no such nodes are here.")
        return notes

    def _refusal(
        self, workload: Workload, spec: JobSpec, dependencies: tuple[WorkloadDependency, ...]
    ) -> str:
        job, tier = self.queue.job_of(workload, dependencies), Tier(workload.tier)
        longest = self.fleet.times[tier].max_minutes
        if closed := self.queue.owners.standing(workload.project_id).closed_because:
            return closed
        if not self._routes.of(job.need, job.owner):
            return (
                f"This can never run on the {tier} tier. {why_never(job.need, job.owner, self.fleet.pools)}"
            )
        if spec.minutes and spec.minutes > longest:
            return f"It asks for {spec.minutes} minutes, and the {tier} tier allows {longest}."
        hold = held_by(dependencies, one_is_enough=spec.any_dependency)
        return f"This can never run. {hold.reason}" if hold and hold.hopeless else ""

    def draft(self, project: Project, submission: Submission, kept: Keeping | None = None) -> Draft:
        spec, fleet = submission.spec(), self.fleet
        notes = list(spec.notes)
        asked = with_directives(submission, spec, project, fleet, notes)
        reservation, demands = self._reservation(project, asked, notes), self._demands(project, asked, spec)
        if asked.movable and (spec.array or reservation):
            what = "An array" if spec.array else "Work in a reservation"
            raise Refused(f"{what} can't be moved, so it can't be submitted as movable.", "movable")
        if asked.movable == Workload.Movable.LIVE:
            if why := why_never_live(spec, container=demands.container, gpu_model=asked.gpu_model):
                raise Refused(why, "movable")
            demands = replace(demands, shape=replace(demands.shape, max_nodes=1), spreads=False)
        if kept:
            container = demands.container or kept.container
            demands = replace(demands, places=kept.places, warm=kept.warm, container=container)
            asked = replace(asked, kind=kept.kind)
        tier = (
            Tier.GUARANTEED if reservation else Tier(asked.tier or self.queue.owners.default_tier(project.pk))
        )
        named = (fleet.clusters.get(asked.cluster) or find_cluster(asked.cluster)) if asked.cluster else None
        workload = Workload(
            project=project,
            user=self.actor.user,
            name=(spec.name or submission.fallback_name)[:200],
            kind=asked.kind or (Workload.Kind.SWEEP if spec.array else Workload.Kind.TRAINING),
            kept=kept is not None,
            tier=tier.value,
            submission=submission.as_json(),
            restart=_restarted_by(spec, asked.movable),
            failover=_failover(asked, spec, demands),
            cross_vendor=asked.cross_vendor,
            movable=asked.movable,
            gpus=spec.shape.gpus,
            nodes=spec.shape.nodes,
            gpu_model=asked.gpu_model[:60],
            minutes=spec.minutes or fleet.times[tier].default_minutes,
            array=spec.array,
            wanted_cluster=named,
            reservation=reservation,
            deadline=_deadline(asked, spec, fleet.now),
            demands=demands.as_json(),
            mail_due=submission.notify or spec.mail,
            unplaced=True,
        )
        workload.notes = notes + self._remarks(workload, spec, demands)
        dependencies = tuple(
            WorkloadDependency(
                workload=workload, parent=_parent(self.actor, wanted), condition=wanted.condition
            )
            for wanted in spec.dependencies
        )
        return Draft(workload, dependencies, self._refusal(workload, spec, dependencies))
