"""Keeping a way open to a replica, and recording what it says there, whatever runs it."""

from django.utils import timezone

from federation.slurm.driver import Slurm
from inference.actions.replicas import UNDRAINED, State, drain_replica, move
from inference.models import Endpoint, Replica
from inference.reading.serving import EVICTED, WARNED
from inference.runner import proof, status
from inference.site.proving import condition_at

UNREACHED = "It is running, but can't be reached at its node's address. The cluster may need a tunnel_host."
COMING = (State.PENDING, State.STARTING)
LIVE = (*COMING, State.READY, State.DRAINING)


def reach(slurm: Slurm, replica: Replica, address: str, port: int) -> str:
    """Its condition. An address is stored, and a tunnel left open, only once the replica answers there."""
    if replica.port and (condition := condition_at(replica.host, replica.port, replica.pk)):
        return condition
    if replica.port and not slurm.access.tunnel_host and (replica.host, replica.port) == (address, port):
        return ""
    near = slurm.open_way(replica.pk, address, port, replica.port)
    if condition := condition_at(*near, replica.pk):
        move(replica, LIVE, host=near[0], port=near[1], node_address=address, node_port=port)
    else:
        slurm.close_ways(lambda name: name == replica.pk)
    return condition


def let_drain(replica: Replica) -> None:
    """It has been warned of a preemption, an eviction or its time limit, and it ends by itself."""
    move(replica, UNDRAINED, phase=status.DRAINING)
    drain_replica(replica, EVICTED if replica.on_kubernetes else WARNED)


def record_greeting(replica: Replica, condition: str, phase: str, reason: str) -> None:
    """Of a replica that has not been ready yet."""
    if condition == proof.READY:
        if move(replica, COMING, state=State.READY, phase=status.READY, reason="", ready_at=timezone.now()):
            Endpoint.unscoped.filter(pk=replica.endpoint_id).exclude(anatomy={}, kind="model").update(
                failure=""
            )
    else:
        move(replica, COMING, state=State.STARTING, phase=phase, reason=reason)
    if condition == proof.DRAINING:
        let_drain(replica)


def check(slurm: Slurm, replica: Replica) -> None:
    """Of one that has."""
    assert replica.node_port is not None
    condition = reach(slurm, replica, replica.node_address, replica.node_port)
    if condition == proof.DRAINING:
        let_drain(replica)
    else:
        unwell_at = None if condition == proof.READY else replica.unwell_at or timezone.now()
        move(replica, (State.READY,), unwell_at=unwell_at)
