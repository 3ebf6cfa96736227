"""Keeping an endpoint's state and reason current."""

from collections.abc import Sequence
from datetime import datetime

from inference.models import Endpoint, Replica
from inference.runner import status

PHASES = {status.FETCHING: "Fetching its weights.", status.CONVERTING: "Converting its weights."}
# Every tenant that may use a shared model sees its reason, so that is never a runner's or Slurm's own text.
FOR_STAFF = "It could not be started. The operator's staff can see why."
State = Endpoint.State


def _progress(endpoint: Endpoint, replica: Replica) -> str:
    shared, workload = endpoint.project_id is None, replica.workload
    if workload.started_at is None:
        return "Waiting for GPUs." if shared else workload.reason
    if replica.phase and not (shared and (replica.phase not in PHASES or "/" in replica.reason)):
        return replica.reason
    return PHASES.get(replica.phase, "Starting.")


def _standing(endpoint: Endpoint, live: Sequence[Replica], closed: str, now: datetime) -> tuple[str, str]:
    def trouble(why: str) -> str:
        return why if endpoint.project_id else FOR_STAFF

    resting = endpoint.failure and endpoint.retry_at and endpoint.retry_at > now
    if endpoint.url or any(replica.state == Replica.State.READY for replica in live):
        return State.READY, f"Another replica failed. {trouble(endpoint.failure)}" if resting else ""
    if closed:
        return (State.UNLOADED, closed) if endpoint.retired_at else (State.FAILING, trouble(closed))
    if endpoint.uninspected:
        if endpoint.failure:
            return State.FAILING, trouble(endpoint.failure)
        return State.INSPECTING, "The hub is not answering." if endpoint.retry_at else "Reading its config."
    if coming := [replica for replica in live if replica.state != Replica.State.DRAINING]:
        return State.LOADING, _progress(
            endpoint, max(coming, key=lambda r: r.workload.started_at is not None)
        )
    if resting:
        return State.FAILING, trouble(endpoint.failure)
    return State.LOADING if endpoint.wanted_replicas else State.UNLOADED, ""


def show(endpoint: Endpoint, live: Sequence[Replica], closed: str, now: datetime) -> bool:
    """Returns whether anything changed."""
    state, reason = _standing(endpoint, live, closed, now)
    ready = sum(replica.state == Replica.State.READY for replica in live)
    if (state, reason, ready) == (endpoint.state, endpoint.reason, endpoint.ready_replicas):
        return False
    row = Endpoint.unscoped.filter(pk=endpoint.pk, url=endpoint.url)
    return bool(row.update(state=state, reason=reason, ready_replicas=ready))
