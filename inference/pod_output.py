"""The output of a replica on Kubernetes: its pod's log, or the end of that once the pod has gone."""

from federation.credentials import connect_kubernetes
from federation.kubernetes import runtime
from federation.kubernetes.errors import KubernetesError
from federation.slurm.logs import LogPiece
from inference import queues
from inference.models import Replica
from inference.reading.pod_recipes import namespace_of
from scheduling import output
from scheduling.models import Workload


def _piece(data: bytes, offset: int, limit: int) -> LogPiece:
    start = max(0, len(data) + offset) if offset < 0 else min(offset, len(data))
    return LogPiece(data[start : start + limit], start, len(data))


def read_pod_output(workload: Workload, offset: int, limit: int) -> output.Output | None:
    replica = Replica.objects.filter(workload=workload).exclude(pod="").first() if workload.in_pod else None
    if replica is None or workload.cluster is None:
        return None
    if replica.ended_at or replica.last_output:
        piece = _piece(replica.last_output.encode(), offset, limit)
        return output.as_output(piece, f"{replica.pod}/end", finished=workload.finished)
    if workload.state == Workload.State.STARTING:
        return None
    piece = output.ask_site(workload.cluster, queues.READ_POD_OUTPUT, replica.pk, offset, limit)
    return output.as_output(piece, replica.pod, finished=False)


def answer(replica: Replica, offset: int, limit: int, reply_to: str) -> None:
    """The site worker's side."""
    assert replica.workload.cluster is not None
    try:
        with connect_kubernetes(replica.workload.cluster) as api:
            data = runtime.log_of(api, namespace_of(replica.workload), replica.pod)
    except KubernetesError:  # its words name the API server and the node's address
        output.answer(reply_to, None, "Kubernetes gave no log for its pod.")
    else:
        output.answer(reply_to, _piece(data, offset, limit))


output.OUTSIDE_SLURM.append(read_pod_output)
