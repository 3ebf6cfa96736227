"""The first pool that can start a job now, or else the first that can ever run it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scheduling.placement.fit import fit
from scheduling.placement.snapshot import Allowance, Need, Pool
from scheduling.policy.weights import UNITS_PER_GPU
from tenants.tiers import Tier


@dataclass(frozen=True, slots=True)
class Verdict:
    cluster: str
    gpu_model: str
    obstacle: str = ""  # why it can never run there
    hold: str = ""  # why it can't be sent there yet
    starts_now: bool = False
    units: int = 0  # the most that it would count against its tier at once

    @property
    def fits(self) -> bool:
        return not self.obstacle

    @property
    def reason(self) -> str:
        if self.obstacle or self.hold:
            return self.obstacle or self.hold
        return "it can start now" if self.starts_now else "it fits, but has to wait its turn"


@dataclass(frozen=True, slots=True)
class Choice:
    verdicts: tuple[Verdict, ...]
    chosen: Verdict | None = None
    reason: str = ""  # why nothing was chosen

    @property
    def possible(self) -> bool:
        return any(verdict.fits for verdict in self.verdicts)


def _over(cap: int, units: int, need: Need, limit: str) -> str:
    if units <= cap * UNITS_PER_GPU:
        return ""
    if units == need.shape.gpus * UNITS_PER_GPU:
        return f"it needs {need.shape.gpus} GPUs, and {limit}"
    gpus = units / UNITS_PER_GPU
    return f"with its share of the nodes' CPUs and memory it counts as {gpus:g} GPUs, and {limit}"


def _beyond_burst(units: int, allowance: Allowance, cluster: str) -> bool:
    """A cluster holds its own jobs to the ceiling. Work goes to a second only if the sum stays within it."""
    elsewhere = any(used for (name, _), used in allowance.flexible_in_use.items() if name != cluster)
    return elsewhere and units + sum(allowance.flexible_in_use.values()) > allowance.burst * UNITS_PER_GPU


def judge(need: Need, allowance: Allowance, pool: Pool) -> Verdict:
    place = pool.cluster, pool.gpu_model
    found = fit(need, pool)
    units = found.units * need.tasks_at_once
    obstacle, room = found.obstacle, pool.spare_gpus
    # Naming a cluster binds at once, even while it is away.
    hold = "" if pool.online or need.cluster else f"waiting for {pool.cluster} to come back"
    if pool.closed:
        hold = f"waiting for {pool.cluster}, which is {pool.closed}"
    if need.tier == Tier.GUARANTEED:
        committed = allowance.committed.get(place, 0)
        limit = f"the contract reserves {committed} there"
        obstacle = obstacle or _over(committed, found.units, need, limit)
        if not committed:
            obstacle = "the contract reserves none there"
        room = committed - math.ceil(allowance.guaranteed_in_use.get(place, 0) / UNITS_PER_GPU)
    elif need.tier == Tier.FLEXIBLE:
        limit = f"the contract's burst ceiling is {allowance.burst}"
        obstacle = obstacle or _over(allowance.burst, found.units, need, limit)
        if _beyond_burst(units, allowance, pool.cluster):
            hold = "waiting for room under the burst ceiling, which work on another cluster is using"
    starts_now = pool.online and not (obstacle or hold) and need.shape.gpus <= room
    return Verdict(*place, obstacle, hold, starts_now, units)


def _candidates(need: Need, pools: Sequence[Pool]) -> list[Pool]:
    pools = [pool for pool in pools if need.cluster in ("", pool.cluster)]
    if need.gpu_model:
        return [pool for pool in pools if pool.gpu_model == need.gpu_model]
    if need.shape.gpus:
        return [pool for pool in pools if pool.gpu_model]
    # A job with no GPUs keeps off GPU nodes where it can.
    return sorted(pools, key=lambda pool: bool(pool.gpu_model))


def _nothing_like_it(need: Need, pools: Sequence[Pool]) -> str:
    models = sorted({p.gpu_model for p in pools if p.gpu_model and need.cluster in ("", p.cluster)})
    subject = f"{need.cluster} has no" if need.cluster else "No cluster has"
    what = f"{need.gpu_model} GPUs" if need.gpu_model else "GPUs" if need.shape.gpus else "nodes"
    return f"{subject} {what}." + (f" The models are: {', '.join(models)}." if models else "")


def _obstacles(verdicts: Sequence[Verdict]) -> str:
    places: dict[str, list[str]] = {}
    for verdict in verdicts:
        places.setdefault(verdict.obstacle, []).append(f"{verdict.cluster} ({verdict.gpu_model or 'CPU'})")
    if len(places) == 1 < len(verdicts):
        return f"On every cluster, {verdicts[0].obstacle}."
    return " ".join(f"On {', '.join(where)}, {obstacle}." for obstacle, where in places.items())


def choose(need: Need, allowance: Allowance, pools: Sequence[Pool]) -> Choice:
    verdicts = tuple(judge(need, allowance, pool) for pool in _candidates(need, pools))
    fitting = [verdict for verdict in verdicts if verdict.fits]
    if not fitting:
        return Choice(verdicts, reason=_obstacles(verdicts) if verdicts else _nothing_like_it(need, pools))
    open_now = [verdict for verdict in fitting if not verdict.hold]
    if not open_now:
        return Choice(verdicts, reason=f"{fitting[0].hold.capitalize()}.")
    return Choice(verdicts, next((verdict for verdict in open_now if verdict.starts_now), open_now[0]))
