"""Whether making room in a crowded cluster is worth a move. All is in GPU-seconds, and nothing is saved."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scheduling.placement.cycle import decide
from scheduling.placement.decision import Decision
from scheduling.placement.snapshot import Holding, Snapshot

WARM_UP_SECONDS = 60  # for a program to start again, of which nothing is known beforehand
SAVE_AND_LOAD_SECONDS = 60
UNSTATED_GBPS = 1


@dataclass(frozen=True, slots=True)
class Candidate:
    """A running job that could leave."""

    gpus: dict[str, int]  # by node
    ends: float  # by its time limit
    state_bytes: int | None  # None for a checkpoint


def _starts_now(decision: Decision) -> bool:
    return bool(decision.chosen and decision.chosen.spot)


def _clusters(decision: Decision) -> set[str]:
    if queued := decision.job.queued:
        return {queued.place.cluster}
    return {pool.place.cluster for route in decision.routes for pool, _ in route.options}


def as_if_untried(snapshot: Snapshot) -> Snapshot:
    """That Slurm found no nodes for a job says nothing of what it would do once some are freed."""
    waiting = (
        replace(job, queued=replace(job.queued, declined=False)) if job.queued else job
        for job in snapshot.waiting
    )
    return replace(snapshot, waiting=tuple(waiting))


def depths(decisions: Sequence[Decision]) -> Counter[str]:
    """For each cluster, the jobs that wait for its GPUs, and not for a limit."""
    found: Counter[str] = Counter()
    for decision in decisions:
        if not _starts_now(decision) and not all(decision.blockers):
            found.update(dict.fromkeys(_clusters(decision), decision.job.tasks))
    return found


def _without(holdings: Sequence[Holding], leaving: Sequence[Candidate]) -> tuple[Holding, ...]:
    left = list(holdings)
    for job in leaving:
        for node, gpus in job.gpus.items():
            alike = [(abs(h.ends - job.ends), h) for h in left if (h.node, h.gpus) == (node, gpus)]
            if alike:
                left.remove(min(alike)[1])
    return tuple(left)


def gain(
    snapshot: Snapshot, before: Sequence[Decision], cluster: str, leaving: Sequence[Candidate], now: float
) -> float:
    """The waiting that is saved, by jobs that would then start at once. `before` has estimates."""
    holdings = {**snapshot.holdings, cluster: _without(snapshot.holdings.get(cluster, ()), leaving)}
    waits = {decision.job.id: decision.starts for decision in before if not _starts_now(decision)}
    latest = max(job.ends for job in leaving)  # by then, they would have left anyway
    return sum(
        decision.chosen.fit.gpus * max(0.0, min(waits[decision.job.id] or latest, latest) - now)
        for decision in decide(replace(snapshot, holdings=holdings), now, estimates=False)
        if decision.chosen and _starts_now(decision) and decision.job.id in waits
    )


def cost(job: Candidate, gbps: float | None) -> float:
    """Its GPUs are held twice while the destination starts, and idle while the state crosses."""
    if job.state_bytes is None:
        pause: float = SAVE_AND_LOAD_SECONDS
    else:
        pause = job.state_bytes * 8 / ((gbps or UNSTATED_GBPS) * 1e9)
    return sum(job.gpus.values()) * (WARM_UP_SECONDS + 2 * pause)
