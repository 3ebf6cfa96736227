"""Where running work may move to, and where it would fit now."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

from federation.actions.links import find_link
from federation.models import Cluster
from scheduling.models import Attempt, Workload
from scheduling.moves import live
from scheduling.placement.cycle import decide
from scheduling.placement.decision import Decision, Step
from scheduling.placement.snapshot import Snapshot, Waiting
from scheduling.placement.verdicts import why_never, why_waiting
from scheduling.reading.queue import Queue
from scheduling.waits import FOR_QUOTA, FOR_TIER
from tenants.errors import Conflict

MOST_ONE_WAY_MS = 50
NO_SHARED_STATE = "A checkpoint needs a volume that both clusters mount, and its state folder is on none."


def link_obstacle(source: Cluster, to: Cluster) -> str:
    if source == to:
        return ""
    link = find_link(source, to)
    if link is None or link.latency_ms is None:
        return f"The link from {source} to {to} has not been measured. Staff can give {to} an address."
    if (one_way := link.latency_ms / 2) > MOST_ONE_WAY_MS:
        return f"The link to {to} takes {one_way:,.0f} ms one way, and a move allows {MOST_ONE_WAY_MS}."
    return ""


def _obstacle(queue: Queue, source: Attempt, to: Cluster) -> str:
    workload, tenant = source.workload, source.workload.project.tenant_id
    if to.is_moorage:
        return f"{to} is another Moorage, to which nothing can move."
    if not to.takes_work:
        return f"{to} is {to.membership if to.online else 'not answering'}."
    if to != source.cluster and workload.demands.get("local_directory"):
        return f"Its working directory is on no volume, so it exists only on {source.cluster}."
    if (
        to != source.cluster
        and workload.movable == Workload.Movable.CHECKPOINT
        and not workload.state_volume_id
    ):
        return NO_SHARED_STATE
    if live.is_live(workload) and (why := live.why_not_to(queue.fleet, source, to)):
        return why
    # Slurm can't keep a limit's room for one job, so one of these would take what the move is lent.
    if any(
        attempt.cluster_id == to.pk
        and attempt.reason in (FOR_QUOTA, FOR_TIER)
        and queue.owners.projects[attempt.workload.project_id].tenant_id == tenant
        for attempt in queue.attempts.values()
    ):
        return f"Other work of the tenant waits on {to} for room under a limit, and would take the move's."
    return link_obstacle(source.cluster, to)


def _job(queue: Queue, source: Attempt, to: Cluster | None, successor: Workload | None = None) -> Waiting:
    """The cluster that it named was for its start. Memory is never loaded onto another vendor's GPUs."""
    workload = copy(successor or source.workload)
    crosses = workload.cross_vendor and workload.movable == Workload.Movable.CHECKPOINT
    workload.wanted_cluster, workload.cross_vendor, workload.failing_over = None, crosses, crosses
    queue.workloads[workload.pk] = workload
    job = queue.job_of(workload)
    need = replace(
        job.need,
        cluster=to.name if to else "",
        exclude=job.need.exclude | frozenset(source.nodes),
        borrows=False,
        beside="",
        failing_over=False,
        only_standby=False,
    )
    if live.is_live(workload) and workload.gpus:
        need = replace(need, gpu_model=live.chip_of(queue.fleet, source))
    return replace(job, need=need)


def _decide(snapshot: Snapshot, now: float, jobs: Sequence[Waiting], clusters: set[str]) -> list[Decision]:
    """Beside what the clusters' own queues will start."""
    pools = tuple(pool for pool in snapshot.pools if pool.place.cluster in clusters)
    ids = {job.id for job in jobs}
    queued = [job for job in snapshot.waiting if job.queued and job.id not in ids]
    held = [replace(job, queued=replace(job.queued, movable=False)) for job in queued if job.queued]
    decisions = decide(replace(snapshot, pools=pools, waiting=(*held, *jobs)), now, estimates=False)
    return [decision for decision in decisions if decision.job.id in ids]


def _obstacles(queue: Queue, source: Attempt) -> dict[Cluster, str]:
    """For a move that names no cluster."""
    unfit = live.found_unfit(source) if live.is_live(source.workload) else {}
    return {
        to: f"It has tried {to}. {unfit[to.pk]}" if to.pk in unfit else _obstacle(queue, source, to)
        for to in queue.fleet.clusters.values()
    }


def _open_to(queue: Queue, source: Attempt) -> Iterator[Cluster]:
    return (cluster for cluster, why in _obstacles(queue, source).items() if not why)


def spare_room(queue: Queue, sources: Sequence[Attempt]) -> list[Decision] | None:
    """For all of them or none: idle GPUs on other clusters, apart from those that are kept for failover."""
    clusters = set.intersection(
        *(
            {c.name for c in _open_to(queue, source) if c != source.cluster and not c.standby}
            for source in sources
        )
    )
    snapshot = queue.snapshot(without={source.pk for source in sources})
    jobs = [_job(queue, source, None) for source in sources]
    decisions = _decide(snapshot, queue.fleet.now.timestamp(), jobs, clusters)
    idle = all(d.step == Step.START and d.chosen and not d.chosen.score.preempts for d in decisions)
    return decisions if idle else None


def _vendor_hint(queue: Queue, source: Attempt, to: Cluster) -> str:
    card = queue.fleet.cards.get((source.cluster_id, source.gpu_model))
    theirs = {pool.card.vendor for pool in queue.fleet.pools if pool.place.cluster == to.name}
    if not (card and card.vendor and theirs - {"", card.vendor}):
        return ""
    if source.workload.movable != Workload.Movable.CHECKPOINT:
        return " Only a checkpoint can move to another vendor's GPUs."
    return "" if source.workload.cross_vendor else " With --cross-vendor it may take another vendor's GPUs."


def destination(
    queue: Queue, source: Attempt, to: Cluster | None, successor: Workload | None = None
) -> Decision:
    """A cluster that is named may have it wait for nodes. Raises Conflict, with the reason.

    With a `successor`, which need not have been saved, that is placed instead of the source's own workload.
    """
    cannot = f"{source.workload_id} can't move{f' to {to}' if to else ''}."
    if live.is_live(source.workload) and (held := live.why_it_stays(source)):
        raise Conflict(f"{cannot} {held}")
    if why := queue.owners.standing(source.workload.project_id).closed_because or (
        to and _obstacle(queue, source, to)
    ):
        raise Conflict(f"{cannot} {why}")
    job, now = _job(queue, source, to, successor), queue.fleet.now.timestamp()
    snapshot, clusters = queue.snapshot(without={source.pk}), [to] if to else list(_open_to(queue, source))
    if not clusters:
        raise Conflict(f"{cannot} {' '.join(_obstacles(queue, source).values())}")
    # A standby cluster is kept for failover, unless nothing else has room.
    for names in ({c.name for c in clusters if not c.standby}, {c.name for c in clusters}):
        (decision,) = _decide(snapshot, now, [job], names)
        if decision.step == Step.START:
            return decision
    if to and decision.step == Step.COMMIT and not any(decision.blockers):
        return decision
    pools = [pool for pool in snapshot.pools if pool.place.cluster in names]
    if decision.routes:
        raise Conflict(
            f"{cannot} It would be left {why_waiting(decision, pools).replace('Waiting', 'waiting', 1)}"
        )
    hint = _vendor_hint(queue, source, to) if to and not successor else ""
    raise Conflict(f"{cannot} {why_never(job.need, job.owner, pools)}{hint}")
