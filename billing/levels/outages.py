"""Recording when reserved GPUs are missing. Call it outside any scope."""

from collections import Counter, defaultdict
from datetime import datetime
from fractions import Fraction

from billing.levels.stretches import record_stretches
from billing.models.levels import Outage
from billing.rating.money import rounded
from federation.actions.holds import working as at_work
from federation.models import Cluster, Node, NodeHold
from federation.slurm.records import NodeState
from scheduling.models import Commitment, Maintenance, Reservation
from scheduling.models.reservations import unfinished

Place = tuple[str, str]  # a cluster and a GPU model


def owed_gpus(now: datetime) -> dict[Place, Counter[int]]:
    """By contract. What a stand-in has is owed where it stands, and no longer at home."""
    owed: dict[Place, Counter[int]] = defaultdict(Counter)
    for contract, cluster, model, gpus, home in Commitment.objects.filter(
        starts__lte=now, ends__gt=now
    ).values_list("contract", "cluster__name", "gpu_model", "gpus", "stands_in_for__cluster__name"):
        owed[cluster, model][contract] += gpus
        if home:
            owed[home, model][contract] -= gpus
    return {place: +by_contract for place, by_contract in owed.items()}


def _set_aside(windows: type[Maintenance] | type[Reservation], now: datetime) -> set[tuple[int, str]]:
    in_force = windows.objects.filter(unfinished(now), starts__lte=now).values_list("cluster", "nodes")
    return {(cluster, node) for cluster, nodes in in_force for node in nodes}


def _working_gpus(now: datetime) -> Counter[Place]:
    """Those under announced maintenance count as working. Booked ones serve no contract."""
    clusters = Cluster.objects.in_bulk()
    excused, booked = _set_aside(Maintenance, now), _set_aside(Reservation, now)
    # Nodes that sleep or wait under a budget are opened when they are needed. In an emergency they aren't.
    parked = set(Node.objects.filter(at_work()).exclude(state=NodeState.UP).values_list("cluster", "name"))
    halted = NodeHold.objects.filter(holder=NodeHold.EMERGENCY)
    parked -= set(halted.values_list("machine__cluster", "machine__name"))
    working: Counter[Place] = Counter()
    for node in Node.objects.filter(cluster__in=clusters, shared=False).exclude(gpu_model=""):
        cluster, key = clusters[node.cluster_id], (node.cluster_id, node.name)
        if key in booked:
            continue
        state = NodeState.UP if key in parked else node.state
        if key in excused:
            gpus = node.gpus
        elif cluster.state == Cluster.State.LOST or state == NodeState.DOWN:
            gpus = 0
        elif state == NodeState.DRAINING or cluster.membership != Cluster.Membership.OPEN:
            gpus = len(node.busy)  # it finishes what it has, and takes no more
        else:
            gpus = node.gpus
        working[cluster.name, node.gpu_model] += gpus
    return working


def record_outages(now: datetime) -> None:
    """Unsold GPUs absorb a failure first. What is still missing is shared in proportion to what is owed."""
    owed = owed_gpus(now)
    working = _working_gpus(now) if owed else Counter()
    missing = {
        (contract, *place): rounded(Fraction(gpus * short, by_contract.total()))
        for place, by_contract in owed.items()
        if (short := by_contract.total() - working[place]) > 0
        for contract, gpus in by_contract.items()
    }
    record_stretches(Outage.objects.all(), ("contract_id", "cluster", "gpu_model"), missing, now)
