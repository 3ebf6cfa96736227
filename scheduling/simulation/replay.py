"""One trace through one policy, event by event."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from scheduling.placement.routes import Routes
from scheduling.placement.snapshot import LEVEL, Need, Owner
from scheduling.sbatch import Shape
from scheduling.simulation.fleet import Fleet, homes_of
from scheduling.simulation.policies import LeastLoaded, Moorage, Separate
from scheduling.simulation.site import Run, Site, Way
from scheduling.simulation.trace import Job
from tenants.tiers import Tier

TICK_SECONDS = 5.0


class Policy(StrEnum):
    SEPARATE = "separate"
    LEAST_LOADED = "least-loaded"
    MOORAGE = "moorage"
    MERGED = "merged"


@dataclass(frozen=True, slots=True, kw_only=True)
class Replay:
    policy: Policy
    runs: Sequence[Run]
    gpus: int
    seconds: float  # until the last job ends
    idle_gpu_seconds: float  # while any job waited
    queue: Sequence[tuple[float, int]]  # how many jobs wait from each time on
    preemptions: int
    commits: int
    recalls: int


def need_of(job: Job, tier: Tier) -> Need:
    return Need(
        shape=Shape(gpus=job.gpus, gpus_per_node=1, cpus=job.gpus), tier=tier, gpu_model=job.gpu_model
    )


class Desk:
    """Gives an arriving job its owner, its tier and the ways in which it could run."""

    def __init__(self, fleet: Fleet, site: Site) -> None:
        self._fleet, self._site, self._routes = fleet, site, Routes(tuple(site.partitions))
        self._owners: dict[str, Owner] = {}
        self._kinds: dict[tuple[int, str, Tier, Owner], tuple[Need, list[Way]]] = {}
        self.claimed = Counter[Owner]()  # GPUs of guaranteed jobs that haven't ended

    def owner(self, job: Job) -> Owner:
        if (tenant := self._fleet.tenant_of(job)) not in self._owners:
            self._owners[tenant] = self._fleet.owner(tenant)
        return self._owners[tenant]

    def kind(self, job: Job, tier: Tier) -> tuple[Need, list[Way]]:
        owner = self.owner(job)
        if (key := (job.gpus, job.gpu_model, tier, owner)) not in self._kinds:
            need = need_of(job, tier)
            self._kinds[key] = (
                need,
                [
                    Way(
                        self._site.partitions[pool],
                        tuple(piece.gpus for piece in found.pieces),
                        route.charges,
                    )
                    for route in self._routes.of(need, owner)
                    for pool, found in route.options
                ],
            )
        return self._kinds[key]

    def tiers(self, job: Job) -> list[Tier]:
        """Those on which it could run. Where the contract has no room for a guarantee, it goes without."""
        named = job.tier in (Tier.FLEXIBLE, Tier.RECLAIMABLE)
        wanted = [job.tier] if job.tier and named else [Tier.GUARANTEED, Tier.FLEXIBLE]
        return [tier for tier in wanted if self.kind(job, tier)[1]]

    def admit(self, job: Job, number: int, home: str, tiers: Sequence[Tier]) -> Run:
        """Unless the trace says, a job is guaranteed while its tenant has reserved GPUs to spare."""
        owner = self.owner(job)
        reserved = sum(limit.gpus for limit in owner.limits if limit.tier == Tier.GUARANTEED)
        tier = tiers[0] if job.tier or self.claimed[owner] + job.gpus <= reserved else tiers[-1]
        self.claimed[owner] += job.gpus * (tier == Tier.GUARANTEED)
        need, ways = self.kind(job, tier)
        return Run(
            job=job,
            number=number,
            home=home,
            owner=owner,
            need=need,
            level=LEVEL[tier],
            ways=ways,
            since=job.submitted,
        )


def replay(jobs: Sequence[Job], fleet: Fleet, policy: Policy, tick: float = TICK_SECONDS) -> Replay:
    """The jobs come in order, have time limits, and each fits some cluster."""
    homes, unmerged = homes_of(jobs, fleet), Desk(fleet, Site(fleet.pools()))
    fleet = fleet.merged() if policy == Policy.MERGED else fleet
    site = Site(fleet.pools())
    router = (LeastLoaded if policy == Policy.LEAST_LOADED else Separate)(site)
    router = Moorage(site, fleet.tuning, tick) if policy == Policy.MOORAGE else router
    desk, runs, idle, queue = Desk(fleet, site), list[Run](), 0.0, [(0.0, 0)]
    arrivals = [*(job.submitted for job in jobs), math.inf]
    while (now := min(arrivals[len(runs)], site.next_end, router.due)) < math.inf:
        idle += (now - site.now) * site.idle * bool(site.waiting)
        site.now = now
        while site.next_end <= now:
            run, partition = site.finish()
            desk.claimed[run.owner] -= run.job.gpus * (run.need.tier == Tier.GUARANTEED)
            for name, cluster in router.clusters.items():
                cluster.changed |= name == partition.pool.place.cluster or bool(run.owner.limits)
        while arrivals[number := len(runs)] <= now:
            runs.append(desk.admit(jobs[number], number, homes[number], unmerged.tiers(jobs[number])))
            site.waiting += 1
            router.submit(runs[-1])
        router.settle()
        if site.waiting != queue[-1][1]:
            queue.append((now, site.waiting))
    if site.waiting:
        raise RuntimeError(f"{site.waiting} jobs never started under {policy}, though the fleet fell idle")
    return Replay(
        policy=policy,
        runs=runs,
        gpus=site.size,
        seconds=max(run.started + run.job.seconds for run in runs),
        idle_gpu_seconds=idle,
        queue=queue,
        preemptions=site.preemptions,
        commits=router.commits,
        recalls=router.recalls,
    )
