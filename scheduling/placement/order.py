"""Who goes first: the stronger tier, and within a tier the most points."""

from collections import defaultdict

from scheduling.placement.snapshot import LEVEL, Snapshot, Waiting

HOUR = 3600


def _urgency(job: Waiting, now: float) -> float:
    """1 when it has to start at once, and a half when it could wait for as long as it runs."""
    if job.deadline is None or job.deadline < now:
        return 0
    return 1 / (1 + max(0.0, job.deadline - job.seconds - now) / max(job.seconds, 1))


def in_order(snapshot: Snapshot, now: float) -> list[Waiting]:
    """A job's fair share counts its owner's older waiting jobs as use, so that owners take turns."""
    tenants: dict[str, float] = defaultdict(float)
    projects: dict[tuple[str, str], float] = defaultdict(float, snapshot.recent_gpus)
    for running in snapshot.running:
        projects[running.owner.tenant, running.owner.project] += running.gpus
    for (tenant, _), gpus in projects.items():
        tenants[tenant] += gpus

    weights, keyed = snapshot.tuning, []
    for position, job in enumerate(sorted(snapshot.waiting, key=lambda job: job.submitted)):
        owner = job.owner
        project = owner.tenant, owner.project
        load = (tenants[owner.tenant] + projects[project]) / (2 * max(owner.entitled, 1))
        points = (
            weights.priority * owner.priority / 100
            + weights.deadline * _urgency(job, now)
            + weights.fair_share / (1 + load)
            + weights.ageing * (now - job.submitted) / HOUR
        )
        keyed.append((-LEVEL[job.need.tier], -points, position, job))
        asked = max(job.need.shape.gpus, 1) * job.tasks
        tenants[owner.tenant] += asked
        projects[project] += asked
    return [entry[-1] for entry in sorted(keyed)]
