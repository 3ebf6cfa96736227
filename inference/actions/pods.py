"""Replicas on Kubernetes. Each is a workload with no attempt: the loan holds the GPUs, and is billed."""

from django.db import transaction
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.volumes import volumes_of
from federation.models import Cluster
from inference.actions.house import lodge
from inference.actions.replicas import enrol
from inference.models import Endpoint, Replica
from inference.reading.berths import Berths, possible_berths
from inference.reading.fitting import volume_of
from inference.reading.pod_recipes import pod_request
from inference.reading.recipes import ServiceJob
from scheduling.actions import states
from scheduling.models import Workload
from scheduling.reading.fleet import Fleet
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused, Unavailable

BILLED_BY_THE_LOAN = "It is a pod on a node that is lent to Kubernetes. The loan is what is billed."


@scopes_disabled()
def check_pod(endpoint: Endpoint, fleet: Fleet) -> None:
    """Refuse what could never run, whichever nodes were lent."""
    if endpoint.cluster and endpoint.cluster.name not in fleet.overlaid:
        raise Refused(f"{endpoint.cluster} has no Kubernetes. Name another cluster, or none.", "cluster")
    if not fleet.overlaid:
        raise Refused("No cluster has Kubernetes. Use slurm, or ask the operator's staff.", "runtime")
    if endpoint.in_folder and not volume_of(endpoint, fleet):
        raise Refused("A pod sees no folder outside a volume. Use one in a volume, or the hub.", "source")
    if endpoint.kind != Endpoint.Kind.SERVICE:
        return
    assert endpoint.project is not None
    usable = [volume.name for volume in volumes_of(endpoint.project)]
    if unknown := set(ServiceJob(**endpoint.job).volumes).difference(usable):
        known = ", ".join(usable) or "none"
        raise Refused(
            f"The project has no volume {min(unknown)[:40]!r}. Its volumes are: {known}.", "volumes"
        )
    if not possible_berths(endpoint, fleet):
        needs = "the GPUs, CPUs, memory and volumes that it asks for, in a region that the project allows"
        raise Refused(f"This can never run. No node of a cluster with Kubernetes has {needs}.")


@transaction.atomic
def start_pod(endpoint: Endpoint, reason: str, berths: Berths) -> Replica:
    """Its cluster's site worker makes its Deployment."""
    if (berth := berths.best(endpoint)) is None:
        raise Unavailable(berths.why_none(endpoint))
    if endpoint.stateful and Replica.objects.filter(endpoint=endpoint, ended_at=None).exists():
        raise Unavailable(f"{endpoint} is stateful, and still has a replica.")
    check_pod(endpoint, berths.fleet)  # a volume may have been taken from its project
    project, user = lodge(endpoint)
    workload = Workload.objects.create(
        project=project,
        user=user,
        name=endpoint.name,
        kind=Workload.Kind.SERVICE if endpoint.kind == Endpoint.Kind.SERVICE else Workload.Kind.REPLICA,
        kept=True,
        submission=pod_request(endpoint, berths.fleet, berth.pool, berth.gpus).as_json(),
        notes=[BILLED_BY_THE_LOAN],
        restart=Workload.Restart.NOBODY,
        gpus=berth.gpus,
        gpu_model=berth.gpu_model,
        cluster=berth.cluster,
        reason=f"On its way to Kubernetes on {berth.cluster}.",
    )
    audit.record(
        Actor(user, project.tenant), "workload.submit", workload, project.tenant, project=project.slug
    )
    states.announce([workload])
    return enrol(workload, endpoint, reason)


def _locked(replica: Replica) -> Workload:
    replica.workload = states.locked(Workload.objects.filter(pk=replica.pk).defer("submission")).get()
    return replica.workload


@transaction.atomic
def show_pod(replica: Replica, state: Workload.State, reason: str) -> None:
    if (state, reason) != (replica.workload.state, replica.workload.reason):
        workload = _locked(replica)
        if not workload.finished:
            started = (
                {}
                if state == Workload.State.QUEUED
                else {"started_at": workload.started_at or timezone.now()}
            )
            states.update(workload, state=state, reason=reason, **started)
            states.announce([workload])


@transaction.atomic
def end_pod(replica: Replica, cause: str, reason: str, exit_code: int | None = None) -> None:
    """Ends its workload. The replica ends once its objects have been removed."""
    if not (workload := _locked(replica)).finished:
        states.end_workload(workload, cause, reason, exit_code)
        states.announce([workload])


def overlay_is_gone(replica: Replica) -> bool:
    """Then no site worker will ever say what became of its pod."""
    cluster = replica.workload.cluster
    return (
        cluster is None or cluster.membership == Cluster.Membership.REMOVED or not hasattr(cluster, "overlay")
    )
