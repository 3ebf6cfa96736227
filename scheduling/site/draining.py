"""Applying requests to drain and resume nodes."""

from collections.abc import Sequence

from federation.actions.discovery import record_nodes
from federation.actions.holds import change_for, wanted_reasons
from federation.models import Cluster
from federation.slurm.driver import Slurm
from tenants.actions.requests import finish_request
from tenants.models import ChangeRequest


def write_holds(cluster: Cluster, slurm: Slurm, batch: Sequence[ChangeRequest]) -> None:
    """By what Slurm says now, so that a node which a person has only just drained is left alone."""
    wanted, changes = wanted_reasons(cluster), []
    for node in slurm.nodes():
        if reason := change_for(node.state, node.reason, wanted.get(node.name, "")):
            slurm.drain(node.name, reason)
            changes.append(f"drain {node.name}")
        elif reason is not None:
            slurm.resume(node.name)
            changes.append(f"resume {node.name}")
    record_nodes(cluster, slurm.nodes())
    for request in batch:
        request.changes = changes
        finish_request(request, "Done" if changes else "Nothing needed changing")
