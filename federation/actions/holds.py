"""Keeping nodes drained. Moorage touches only a node that is up, or that bears its own mark."""

from collections.abc import Mapping

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from federation.models import Cluster, Machine, Node, NodeHold
from federation.signals import machines_changed
from federation.slurm.records import NodeState
from tenants.access import Actor
from tenants.actions.requests import draft_request, file_requests
from tenants.models import ChangeRequest

MARK = "moorage: "
POWER_MARK = f"{MARK}power: "
SLURMS_OWN = ("Not responding", "Node unexpectedly rebooted")
HOLDING = Actor(rule="a node stays drained for as long as Moorage has a reason")


def taken_by_a_person(state: str, reason: str) -> bool:
    """Slurm's own reasons count only word for word, since a person's may begin the same way."""
    slurms = all(part in SLURMS_OWN for part in reason.split(" : "))
    return state != NodeState.UP and bool(reason) and not (slurms or reason.startswith(MARK))


def working() -> Q:
    """For nodes: those that run work, or would as soon as they were woken."""
    holds = NodeHold.objects.filter(machine__cluster=OuterRef("cluster"), machine__name=OuterRef("name"))
    asleep = Q(Exists(holds.filter(holder=NodeHold.SLEEP)), reason__startswith=MARK)
    parked = Q(reason__startswith=POWER_MARK) & (Q(state=NodeState.DRAINING) | ~Q(Exists(holds)))
    return (Q(state=NodeState.UP) | asleep | parked) & ~Q(
        Exists(holds.exclude(holder__in=NodeHold.FOR_POWER))
    )


def being_emptied() -> Q:
    """For nodes: those that work should leave. One that is drained only for power keeps what it has."""
    holds = NodeHold.objects.filter(machine__cluster=OuterRef("cluster"), machine__name=OuterRef("name"))
    for_more = ~Q(reason__startswith=POWER_MARK) | Q(Exists(holds.exclude(holder__in=NodeHold.FOR_POWER)))
    return Q(state=NodeState.DRAINING) & for_more


def wanted_reasons(cluster: Cluster) -> dict[str, str]:
    holds = NodeHold.objects.filter(machine__cluster=cluster).order_by("-id")
    rows = holds.values_list("machine__name", "holder", "reason")
    return {
        name: f"{POWER_MARK if holder in NodeHold.FOR_POWER else MARK}{reason}"
        for name, holder, reason in sorted(rows, key=lambda row: row[1] not in NodeHold.FOR_POWER)
    }


def change_for(state: str, reason: str, wanted: str) -> str | None:
    """The reason to drain it with, nothing to resume it, or None to leave it be."""
    if taken_by_a_person(state, reason) or reason == wanted:
        return None
    return wanted or ("" if reason.startswith(MARK) else None)


def _request(cluster: Cluster, why: str) -> None:
    kind = ChangeRequest.Kind.NODES
    file_requests([draft_request(HOLDING, kind, cluster.name, reason=why, rule=HOLDING.rule)])


def _tidy(reason: str) -> str:
    return " ".join(reason.replace('"', "'").split())[:200]


@transaction.atomic
def hold_node(machine: Machine, holder: str, reason: str) -> None:
    reason = _tidy(reason)
    if not machine.holds.filter(holder=holder, reason=reason).exists():
        NodeHold.objects.update_or_create(machine=machine, holder=holder, defaults={"reason": reason})
        _request(machine.cluster, f"Drain {machine}: {reason}")
        machines_changed.send(Machine, cluster=machine.cluster)


@transaction.atomic
def release_node(machine: Machine, holder: str) -> None:
    if machine.holds.filter(holder=holder).delete()[0]:
        _request(machine.cluster, f"Resume {machine}, unless it is held for another reason")
        machines_changed.send(Machine, cluster=machine.cluster)


@transaction.atomic
def set_holds(holder: str, reasons: Mapping[int, str]) -> None:
    """Have it hold these machines, by id, and no others. A hold that it has keeps its reason."""
    holds = NodeHold.objects.filter(holder=holder)
    had = set(holds.values_list("machine", flat=True))
    if changed := had ^ reasons.keys():
        holds.filter(machine__in=changed).delete()
        new = (NodeHold(machine_id=pk, holder=holder, reason=_tidy(reasons[pk])) for pk in changed - had)
        NodeHold.objects.bulk_create(new, batch_size=500)
        for cluster in Cluster.objects.filter(machines__in=changed).distinct():
            _request(cluster, f"Drain or resume nodes for a power {holder}")
            machines_changed.send(Machine, cluster=cluster)


def confirm_holds() -> None:
    """Note which holds for power Slurm has. While a request is open, a node's row may be out of date."""
    asked = ChangeRequest.objects.filter(kind=ChangeRequest.Kind.NODES, state__in=ChangeRequest.OPEN)
    node = Node.objects.filter(cluster=OuterRef("machine__cluster"), name=OuterRef("machine__name"))
    holds, up = (
        NodeHold.objects.filter(holder__in=NodeHold.FOR_POWER),
        Exists(node.filter(state=NodeState.UP)),
    )
    holds.filter(up, drained_at__isnull=False).update(drained_at=None)
    settled = holds.exclude(machine__cluster__name__in=asked.values("cluster"))
    settled.filter(~up, drained_at=None).update(drained_at=timezone.now())


def mend_holds() -> None:
    """A held node that somebody has resumed is drained again."""
    asked = ChangeRequest.objects.filter(kind=ChangeRequest.Kind.NODES, state__in=ChangeRequest.OPEN)
    for cluster in Cluster.objects.filter(state=Cluster.State.ONLINE).exclude(
        Q(name__in=asked.values("cluster")) | Q(membership=Cluster.Membership.OBSERVED)
    ):
        wanted = wanted_reasons(cluster)
        nodes = Node.objects.filter(Q(name__in=wanted) | Q(reason__startswith=MARK), cluster=cluster)
        if any(change_for(node.state, node.reason, wanted.get(node.name, "")) is not None for node in nodes):
            _request(cluster, "Some nodes aren't drained as they should be")
