"""Keeping nodes drained. Moorage touches only a node that is up, or that bears its own mark."""

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from federation.models import Cluster, Machine, Node, NodeHold
from federation.signals import machines_changed
from federation.slurm.records import NodeState
from tenants.access import Actor
from tenants.actions.requests import draft_request, file_requests
from tenants.models import ChangeRequest

MARK = "moorage: "
SLURMS_OWN = ("Not responding", "Node unexpectedly rebooted")
HOLDING = Actor(rule="a node stays drained for as long as Moorage has a reason")


def taken_by_a_person(state: str, reason: str) -> bool:
    return state != NodeState.UP and bool(reason) and not reason.startswith((MARK, *SLURMS_OWN))


def working() -> Q:
    """For nodes: those that run work, or would as soon as they were woken."""
    holds = NodeHold.objects.filter(machine__cluster=OuterRef("cluster"), machine__name=OuterRef("name"))
    asleep = Q(Exists(holds.filter(holder=NodeHold.SLEEP)), reason__startswith=MARK)
    return (Q(state=NodeState.UP) | asleep) & ~Q(Exists(holds.exclude(holder=NodeHold.SLEEP)))


def wanted_reasons(cluster: Cluster) -> dict[str, str]:
    holds = NodeHold.objects.filter(machine__cluster=cluster).order_by("-id")
    return {name: f"{MARK}{reason}" for name, reason in holds.values_list("machine__name", "reason")}


def change_for(state: str, reason: str, wanted: str) -> str | None:
    """The reason to drain it with, nothing to resume it, or None to leave it be."""
    if taken_by_a_person(state, reason) or reason == wanted:
        return None
    return wanted or ("" if reason.startswith(MARK) else None)


def _request(cluster: Cluster, why: str) -> None:
    kind = ChangeRequest.Kind.NODES
    file_requests([draft_request(HOLDING, kind, cluster.name, reason=why, rule=HOLDING.rule)])


@transaction.atomic
def hold_node(machine: Machine, holder: str, reason: str) -> None:
    reason = " ".join(reason.replace('"', "'").split())[:200]
    if not machine.holds.filter(holder=holder, reason=reason).exists():
        NodeHold.objects.update_or_create(machine=machine, holder=holder, defaults={"reason": reason})
        _request(machine.cluster, f"Drain {machine}: {reason}")
        machines_changed.send(Machine, cluster=machine.cluster)


@transaction.atomic
def release_node(machine: Machine, holder: str) -> None:
    if machine.holds.filter(holder=holder).delete()[0]:
        _request(machine.cluster, f"Resume {machine}, unless it is held for another reason")
        machines_changed.send(Machine, cluster=machine.cluster)


def mend_holds() -> None:
    """A held node that somebody has resumed is drained again."""
    asked = ChangeRequest.objects.filter(kind=ChangeRequest.Kind.NODES, state__in=ChangeRequest.OPEN)
    for cluster in Cluster.objects.filter(state=Cluster.State.ONLINE).exclude(
        name__in=asked.values("cluster")
    ):
        wanted = wanted_reasons(cluster)
        nodes = Node.objects.filter(Q(name__in=wanted) | Q(reason__startswith=MARK), cluster=cluster)
        if any(change_for(node.state, node.reason, wanted.get(node.name, "")) is not None for node in nodes):
            _request(cluster, "Some nodes aren't drained as they should be")
