"""From a submission to a workload that isn't saved yet: what it needs, and whether it could ever run."""

import re
from dataclasses import dataclass, replace

from django.db.models import Q

from federation.actions.clusters import find_cluster
from federation.slurm import hostlist
from scheduling.fleet import Fleet
from scheduling.models import Workload, WorkloadDependency
from scheduling.placement.choice import Choice
from scheduling.placement.snapshot import Need
from scheduling.sbatch import Dependency, Directive, JobSpec
from scheduling.submission import Submission
from tenants import slurm_names
from tenants.access import Actor
from tenants.errors import Refused
from tenants.models import Project, Tenant
from tenants.tiers import Tier

REQUEUES_ITSELF = re.compile(r"^[^#\n]*\bscontrol\s+requeue", re.MULTILINE)
INSTEAD = {
    "account": "the job is charged to its project",
    "partition": "Moorage chooses the partition, from the GPU model",
    "qos": "the QOS follows from the tier",
    "reservation": "the project holds no such reservation",
    "clusters": "there is no such cluster here",
}


@dataclass(frozen=True)
class Draft:
    workload: Workload
    dependencies: tuple[WorkloadDependency, ...]
    choice: Choice
    refusal: str  # why it can never run; empty when it can

    @property
    def outlook(self) -> str:
        if self.refusal or self.choice.chosen is None:
            return self.refusal or self.choice.reason
        return f"It would go to {self.choice.chosen.cluster}: {self.choice.chosen.reason}."


def fewest_nodes(workload: Workload, spec: JobSpec) -> bool:
    """Given a range, Slurm tries for the most nodes, and waits for ever if those pass the tier's limit."""
    ranged = any(option.startswith("--nodes=") and "-" in option[2:] for option in spec.options)
    return ranged and workload.tier != Tier.RECLAIMABLE


def need_of(workload: Workload) -> Need:
    submission = Submission(**workload.submission)
    spec = submission.spec()
    return Need(
        shape=spec.shape,
        tier=Tier(workload.tier),
        tasks_at_once=_tasks_at_once(spec),
        last_task=max(spec.array_tasks, default=0),
        gpu_model=workload.gpu_model,
        cluster=workload.wanted_cluster.name if workload.wanted_cluster else "",
        constraint=spec.constraint,
        nodelist=frozenset(hostlist.expand(spec.nodelist)),
        exclude=frozenset(hostlist.expand(spec.exclude)),
        container=bool(spec.container_image or submission.container_image),
    )


def _meaning(directive: Directive, project: Project, fleet: Fleet) -> dict[str, str] | None:
    """What a directive asks for if it names something of the project's own, as a plain sbatch would."""
    value, tenant = directive.value or "", project.tenant.slug
    known: dict[str, dict[str, str]] = {}
    if directive.name == "account":
        known = {project.slurm_account: {}}
    elif directive.name == "clusters":
        known = {name: {"cluster": name} for name in fleet.clusters}
    elif directive.name == "partition":
        known = {slurm_names.model_partition(p.gpu_model): {"gpu_model": p.gpu_model} for p in fleet.pools}
        known |= {slurm_names.ALL_PARTITION: {}, slurm_names.CPU_PARTITION: {}}
    elif directive.name == "qos":
        known = {
            slurm_names.qos_name(pool.cluster, tenant, tier, pool.gpu_model): {"tier": tier.value}
            for pool in fleet.pools
            for tier in Tier
        }
    return known.get(value)


def _with_directives(
    submission: Submission, spec: JobSpec, project: Project, fleet: Fleet, notes: list[str]
) -> Submission:
    """Fill in what the header says and the request doesn't."""
    asked = {"gpu_model": spec.gpu_model} if spec.gpu_model else {}
    for directive in spec.policy:
        if (meaning := _meaning(directive, project, fleet)) is not None:
            asked = meaning | asked
        else:
            # The same words for another tenant's name as for another site's, so neither is given away.
            dropped = f"--{directive.name}={directive.value} was dropped: {INSTEAD[directive.name]}."
            notes.append(f"Line {directive.line}: {dropped}")
    return replace(
        submission,
        tier=submission.tier or asked.get("tier", ""),
        cluster=submission.cluster or asked.get("cluster", ""),
        gpu_model=submission.gpu_model.lower() or asked.get("gpu_model", ""),
    )


def default_tier(tenant: Tenant, fleet: Fleet) -> Tier:
    allowance = fleet.allowance(tenant)
    if allowance.burst:
        return Tier.FLEXIBLE
    return Tier.GUARANTEED if allowance.committed else Tier.RECLAIMABLE


def _parent(actor: Actor, dependency: Dependency) -> Workload:
    target = dependency.target.partition("_")[0]
    named = Q(attempts__slurm_job_id=int(target)) if target.isdecimal() else Q(pk=target)
    found = Workload.objects.filter(named, project__in=actor.projects()).select_related("cluster").distinct()
    parents = list(found[:2])
    if not parents:
        raise Refused(f"The dependency {target} is not a workload or a Slurm job that you can see.")
    if len(parents) > 1:
        raise Refused(f"Slurm job {target} could be {parents[0]} or {parents[1]}. Name the workload instead.")
    return parents[0]


def _restarted_by(spec: JobSpec) -> Workload.Restart:
    if spec.requeue is False:
        return Workload.Restart.NOBODY
    # Only Slurm can restart one task of an array.
    if spec.requeue or spec.array or REQUEUES_ITSELF.search(spec.script):
        return Workload.Restart.SLURM
    return Workload.Restart.MOORAGE


def _tasks_at_once(spec: JobSpec) -> int:
    tasks, throttle = len(spec.array_tasks) or 1, int(spec.array.partition("%")[2] or 0)
    return min(tasks, throttle or tasks)


def draft_workload(actor: Actor, project: Project, submission: Submission, fleet: Fleet) -> Draft:
    spec, tenant = submission.spec(), project.tenant
    notes = list(spec.notes)
    asked = _with_directives(submission, spec, project, fleet, notes)
    tier = Tier(asked.tier) if asked.tier else default_tier(tenant, fleet)
    times = fleet.times[tier]
    workload = Workload(
        project=project,
        user=actor.user,
        name=(spec.name or submission.fallback_name)[:200],
        tier=tier.value,
        submission=submission.as_json(),
        notes=notes,
        restart=_restarted_by(spec),
        gpus=spec.shape.gpus,
        nodes=spec.shape.nodes,
        gpu_model=asked.gpu_model[:60],
        minutes=spec.minutes or times.default_minutes,
        array=spec.array,
        wanted_cluster=(fleet.clusters.get(asked.cluster) or find_cluster(asked.cluster))
        if asked.cluster
        else None,
        mail_due=submission.notify or spec.mail,
        unplaced=True,
    )
    dependencies = tuple(
        WorkloadDependency(workload=workload, parent=_parent(actor, wanted), condition=wanted.condition)
        for wanted in spec.dependencies
    )
    if tasks := [wanted.target for wanted in spec.dependencies if "_" in wanted.target]:
        notes.append(f"The dependency on the task {tasks[0]} waits for its whole array.")
    if fewest_nodes(workload, spec):
        notes.append(f"The {tier} tier has a limit, so the job takes the fewest nodes of its range.")
    need = need_of(workload)
    if foreign := need.exclude and need.exclude - {node.name for pool in fleet.pools for node in pool.nodes}:
        notes.append(
            f"--exclude={hostlist.compress(sorted(foreign))[:200]} was dropped: no such nodes are here."
        )

    choice = fleet.choose(tenant, need)
    refusal = fleet.standing(tenant).closed_because
    if not refusal and not choice.possible:
        refusal = f"This can never run on the {tier} tier. {choice.reason}"
    if not refusal and spec.minutes and spec.minutes > times.max_minutes:
        refusal = f"It asks for {spec.minutes} minutes, and the {tier} tier allows {times.max_minutes}."
    return Draft(workload, dependencies, choice, refusal)
