"""The record of a deployment, and what it needs of the control plane before its hosts are changed."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.utils import timezone

from federation.actions.lifecycle import enlist_nodes, set_lifecycle
from federation.models import Cluster, Machine
from federation.slurm import hostlist
from federation.slurm.records import NodeState
from scheduling.actions.incidents import has_work
from scheduling.actions.policy import request_policy
from scheduling.actions.stopping import cancel_all
from scheduling.models import Deployment, DeploymentStep, Workload
from scheduling.models.deployments import SILENCE
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Refused, validate_fields
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest

State = Deployment.State
Outcome = DeploymentStep.Outcome
GIVING_UP = Actor(rule="a deployment whose command is silent has failed")
SILENT = "Its command stopped reporting. Run it again, and it carries on."
RETIRED = "It was taken out of the inventory"
OUT_OF_PARTITIONS = "Waiting for the change request that takes the nodes out of their partitions."
MOST_HOSTS = 20_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Done:
    host: str
    task: str
    outcome: str
    detail: str = ""


def close(actor: Actor, deployment: Deployment, state: State, reason: str) -> None:
    deployment.state, deployment.reason, deployment.ended_at = state, reason, timezone.now()
    deployment.save()
    cancel_all(actor, Workload.objects.filter(pk__in=deployment.checks, ended_at=None))
    audit.record(actor, f"deployment.{state}", deployment, None, reason=reason)


def take_up(actor: Actor, deployment: Deployment) -> None:
    """Lock it and bring it up to date, in the caller's transaction. Its command has been heard from."""
    actor.require_staff()
    deployment.refresh_from_db(from_queryset=Deployment.objects.select_for_update())
    if deployment.ended_at:
        raise Conflict(f"{deployment} has ended: {deployment.state}. {deployment.reason}".strip())
    deployment.heard_at = timezone.now()


@transaction.atomic
def fail_silent_deployments() -> None:
    silent = Deployment.objects.filter(ended_at=None, heard_at__lt=timezone.now() - SILENCE)
    for deployment in silent.select_for_update(skip_locked=True):
        close(GIVING_UP, deployment, State.FAILED, SILENT)


@transaction.atomic
def begin_deployment(actor: Actor, cluster: str, nodes: Sequence[str]) -> Deployment:
    actor.require_staff()
    deployment = Deployment(cluster=cluster, requester=str(actor), nodes=list(dict.fromkeys(nodes)))
    validate_fields(deployment, ["cluster"])
    lock_until_commit("deployments")
    fail_silent_deployments()
    if rival := Deployment.objects.filter(cluster=cluster, ended_at=None).first():
        raise Conflict(
            f"{rival}, by {rival.requester}, is under way. "
            f"If its command has died, end it with `moorage deployment end {rival.pk}`."
        )
    deployment.save()
    audit.record(actor, "deployment.begin", deployment, None)
    return deployment


@transaction.atomic
def report_progress(
    actor: Actor, deployment: Deployment, number: int, stage: str, done: Sequence[Done]
) -> None:
    """A report that was already taken changes nothing, so it is safe to send again."""
    take_up(actor, deployment)
    if stage not in Deployment.STAGES:
        raise Refused(f"There is no stage {stage[:40]!r}. Use {', '.join(Deployment.STAGES)}.", "stage")
    if number > deployment.reports:
        if stage != deployment.state:
            deployment.reason = ""
            if stage != State.ACCEPTING:  # which keeps what applying left
                deployment.hosts = {}
            if stage == State.APPLYING:
                audit.record(actor, "deployment.apply", deployment, None)
        deployment.reports, deployment.state = number, stage
        for step in done:
            tally = deployment.hosts.setdefault(step.host, dict.fromkeys(Outcome.values, 0))
            tally |= {"task": step.task, step.outcome: tally[step.outcome] + 1}
        if len(deployment.hosts) > MOST_HOSTS:
            raise Refused(f"A deployment has at most {MOST_HOSTS:,} hosts.")
        DeploymentStep.objects.bulk_create(
            DeploymentStep(
                deployment=deployment,
                stage=stage,
                host=s.host,
                task=s.task,
                outcome=s.outcome,
                detail=s.detail,
            )
            for s in done
            if s.outcome != Outcome.OK
        )
    deployment.save()


def _in_the_way(actor: Actor, deployment: Deployment, cluster: Cluster, names: Sequence[str]) -> str:
    enlist_nodes()
    known = cluster.nodes.filter(name__in=names)
    machines = list(cluster.machines.filter(name__in=known.values("name")))
    for machine in machines:
        set_lifecycle(actor, machine, Machine.Lifecycle.RETIRED, RETIRED)
    if machines and not cluster.online:
        return f"Waiting for {cluster} to answer. {cluster.last_error}".strip()
    up = set(known.filter(state=NodeState.UP).values_list("name", flat=True))
    if busy := [machine.name for machine in machines if machine.name in up or has_work(machine)]:
        return f"Waiting for {hostlist.compress(busy)} to drain."
    # slurmctld won't start while a partition names a node that it doesn't have.
    if machines and deployment.reason != OUT_OF_PARTITIONS:
        request_policy(actor, f"{deployment} removes nodes", [cluster])
    last = ChangeRequest.objects.filter(cluster=cluster.name, kind=ChangeRequest.Kind.POLICY).first()
    return OUT_OF_PARTITIONS if machines and last and last.state != ChangeRequest.State.APPLIED else ""


@transaction.atomic
def empty_nodes(actor: Actor, deployment: Deployment, names: Sequence[str]) -> None:
    """Retire nodes that are to be removed. The deployment's reason is empty once they are safe to stop."""
    take_up(actor, deployment)
    cluster = Cluster.objects.filter(name=deployment.cluster).first()
    deployment.reason = _in_the_way(actor, deployment, cluster, names) if cluster else ""
    deployment.save()


@transaction.atomic
def end_deployment(actor: Actor, deployment: Deployment, reason: str = "") -> None:
    """With a reason it has failed, and without one it was a plan. Only acceptance makes it succeed."""
    take_up(actor, deployment)
    if not reason and deployment.state != State.PLANNING:
        raise Refused(f"{deployment} is {deployment.state}, so say why it ends.", "reason")
    close(actor, deployment, State.FAILED if reason else State.PLANNED, reason)
