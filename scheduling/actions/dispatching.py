"""From a decision to an attempt that is on its way to a cluster."""

from collections.abc import Sequence
from typing import Any

from federation.actions.volumes import volumes_of
from federation.models import Cluster, Volume
from scheduling.actions.policy import refresh_policy
from scheduling.models import Attempt, Workload
from scheduling.placement.decision import Decision, Offer
from scheduling.reading.queue import Queue
from tenants import slurm_names
from tenants.access import Actor
from tenants.actions.requests import draft_request, file_requests
from tenants.models import ChangeRequest

WITHIN_CONTRACT = "A member may run work within the tenant's contract"
LENDING = Actor(rule="reclaimable work may use a reservation that sits idle")
SWITCH_PATIENCE = "1"  # minutes, for which Slurm holds out for one switch


def _hints(offer: Offer, *, spreads: bool) -> list[str]:
    """Slurm chooses the nodes, and would otherwise scatter a job over whatever GPUs it finds first."""
    if offer.spot is None or offer.fit.gpus < 2:
        return []
    nodes = len(offer.fit.pieces)
    return [
        *[f"--nodes={nodes}"] * spreads,
        *[f"--switches=1@{SWITCH_PATIENCE}"] * (offer.spot.switches == 1 < nodes),
    ]


def _state_volume(queue: Queue, workload: Workload, cluster: Cluster) -> Volume | None:
    """Of those that the project may use here, the one that the most clusters mount."""
    mounted = [v for v in queue.fleet.volumes.values() if v.row.state_path and cluster.pk in v.clusters]
    if not all(volume.row.public for volume in mounted):
        if workload.project_id not in queue.granted:
            queue.granted[workload.project_id] = set(volumes_of(workload.project))
        mounted = [volume for volume in mounted if volume.row in queue.granted[workload.project_id]]
    best = max(mounted, key=lambda volume: (len(volume.clusters), not volume.row.public), default=None)
    return best.row if best else None


def _settle_state(queue: Queue, workload: Workload, cluster: Cluster) -> None:
    if workload.ran_on_id and workload.state_volume_id:
        return
    if workload.ran_on_id and workload.ran_on_id != cluster.pk:
        note = f"Its state folder was on no shared volume, so on {cluster} it starts from nothing."
        workload.notes = list(dict.fromkeys([*workload.notes, note]))
    if workload.ran_on_id != cluster.pk:
        workload.state_volume = _state_volume(queue, workload, cluster)


def new_attempt(queue: Queue, decision: Decision, number: int, verdicts: list[dict[str, Any]]) -> Attempt:
    offer, workload = decision.chosen, queue.workloads[decision.job.id]
    assert offer is not None
    (name, model, reservation), demands = offer.pool.place, queue.demands[workload.pk]
    cluster = queue.fleet.clusters[name]
    _settle_state(queue, workload, cluster)
    workload.cluster, workload.unplaced, workload.reason = cluster, False, f"On its way to {cluster}."
    later = demands.begins_later or offer.pool.opens > queue.fleet.now.timestamp()
    return Attempt(
        workload=workload,
        number=number,
        cluster=cluster,
        gpu_model=model,
        partition=slurm_names.model_partition(model) if model else slurm_names.CPU_PARTITION,
        reservation=reservation,
        hints=_hints(offer, spreads=demands.spreads),
        verdicts=verdicts,
        gpus=offer.fit.gpus,
        units=offer.fit.units,
        waiting=0 if later else demands.tasks,
        reason=workload.reason,
    )


def dispatch(attempts: Sequence[Attempt]) -> None:
    """Save new attempts, and ask their clusters' site workers to submit them."""
    Attempt.objects.bulk_create(attempts, batch_size=500)
    request_submission(attempts)


def request_submission(attempts: Sequence[Attempt]) -> None:
    if lenders := {attempt.cluster for attempt in attempts if attempt.borrowing}:
        refresh_policy(LENDING, "Reclaimable work is let into an idle reservation", lenders)
    file_requests(
        draft_request(
            Actor(attempt.workload.user, attempt.workload.project.tenant),
            ChangeRequest.Kind.SUBMIT,
            attempt.cluster.name,
            reason=f"Attempt {attempt.number} of workload {attempt.workload_id}",
            rule=WITHIN_CONTRACT,
            subject=attempt.pk,
            tenant=attempt.workload.project.tenant,
        )
        for attempt in attempts
    )
