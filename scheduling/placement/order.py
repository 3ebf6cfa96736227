"""Who goes first: the stronger tier, and within a tier the most points."""

from collections import defaultdict
from operator import attrgetter, itemgetter

from scheduling.placement.snapshot import LEVEL, Snapshot, Waiting

HOUR = 3600


def _urgency(left: float, seconds: float) -> float:
    """1 when it has to start at once, and a half when it could wait for as long as it runs."""
    return 0 if left < 0 else 1 / (1 + max(0.0, left - seconds) / max(seconds, 1))


def in_order(snapshot: Snapshot, now: float) -> list[Waiting]:
    """A job's fair share counts its owner's older waiting jobs as use, so that owners take turns."""
    tenants: dict[str, float] = defaultdict(float)
    projects: dict[tuple[str, str], float] = defaultdict(float, snapshot.recent_gpus)
    for running in snapshot.running:
        projects[running.owner.tenant, running.owner.project] += running.gpus
    for (tenant, _), gpus in projects.items():
        tenants[tenant] += gpus

    weights = snapshot.tuning
    by_level: list[list[tuple[float, Waiting]]] = [[] for _ in LEVEL]
    for job in sorted(snapshot.waiting, key=attrgetter("submitted")):
        owner = job.owner
        project = owner.tenant, owner.project
        load = (tenants[owner.tenant] + projects[project]) / (2 * (owner.entitled or 1))
        points = (
            weights.priority * owner.priority / 100
            + (0 if job.deadline is None else weights.deadline * _urgency(job.deadline - now, job.seconds))
            + weights.fair_share / (1 + load)
            + weights.ageing * (now - job.submitted) / HOUR
        )
        by_level[LEVEL[job.need.tier]].append((-points, job))
        asked = (job.need.shape.gpus or 1) * job.tasks
        tenants[owner.tenant] += asked
        projects[project] += asked
    return [job for level in reversed(by_level) for _, job in sorted(level, key=itemgetter(0))]
