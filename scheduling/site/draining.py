"""Applying requests to drain and resume nodes."""

import time
from collections import defaultdict
from collections.abc import Sequence

from federation.actions.discovery import record_nodes
from federation.actions.holds import change_for, wanted_reasons
from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.records import Node, NodeState
from tenants.actions.requests import finish_request
from tenants.models import ChangeRequest

NODES_A_CALL = 200
LOOKS, LOOK_SECONDS = 8, 0.4


def _once_heard(slurm: Slurm, resumed: Sequence[str]) -> list[Node]:
    """Slurm lists a node that was just resumed as not responding, until it has asked it."""
    for _ in range(LOOKS):
        nodes = slurm.nodes()
        if not any(node.state == NodeState.DOWN and node.name in resumed for node in nodes):
            break
        time.sleep(LOOK_SECONDS)
    return nodes


def write_holds(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    """By what Slurm says now, so that a node which a person has only just drained is left alone."""
    wanted, changes = wanted_reasons(cluster), []
    by_reason = defaultdict(list)
    for node in slurm.nodes():
        if (reason := change_for(node.state, node.reason, wanted.get(node.name, ""))) is not None:
            by_reason[reason].append(node.name)
    # Drains come first, and many in a call: in an emergency, every second lets more work start.
    resumed = by_reason.pop("", [])
    for reason, names in by_reason.items():
        for first in range(0, len(names), NODES_A_CALL):
            slurm.drain(",".join(names[first : first + NODES_A_CALL]), reason)
        changes += [f"drain {name}" for name in names]
    for name in resumed:
        slurm.resume(name)
        changes.append(f"resume {name}")
    record_nodes(cluster, _once_heard(slurm, resumed))
    for request in batch:
        request.changes = changes
        finish_request(request, "Done" if changes else "Nothing needed changing")
