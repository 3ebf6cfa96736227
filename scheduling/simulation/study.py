"""Gets a trace ready for a fleet, and sums up what a policy made of it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from scheduling.placement.fit import is_of_model
from scheduling.placement.snapshot import Pool
from scheduling.placement.verdicts import why_never
from scheduling.simulation.fleet import ANY_MODEL, Fleet
from scheduling.simulation.replay import Desk, Policy, Replay, need_of
from scheduling.simulation.site import Run, Site
from scheduling.simulation.table import likeness
from scheduling.simulation.trace import OVERESTIMATE, Job, Malformed, Trace, at_load, with_limits
from tenants.tiers import Tier

MOST_CAUSES = 5
LARGEST_SHARE = 0.002  # the largest jobs are the fewest sizes that make up this share of all


@dataclass(frozen=True, slots=True)
class Study:
    jobs: Sequence[Job]
    unplaced: int  # jobs that no cluster can hold
    notes: Sequence[str]


@dataclass(frozen=True, slots=True)
class Waits:
    jobs: int
    mean_wait_seconds: float
    longest_wait_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    policy: Policy
    jobs: int
    mean_wait_seconds: float
    median_wait_seconds: float
    p95_wait_seconds: float
    longest_wait_seconds: float
    large_job_gpus: int  # the least that the largest jobs have
    large_job_wait_seconds: float
    idle_gpu_hours: float  # while a job waited
    idle_share: float
    utilisation: float
    hours: float
    preemptions: int
    commits: int
    recalls: int
    by_gpus: Mapping[int, Waits]
    by_tenant: Mapping[str, Waits]


def _jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"


def _foreign_models(trace: Trace, pools: Sequence[Pool]) -> list[str]:
    """Those that jobs may do without, because the fleet has GPUs whose model it doesn't state."""
    if all(pool.place.gpu_model != ANY_MODEL for pool in pools):
        return []
    asked = {job.gpu_model for job in trace.jobs if job.gpu_model}
    return sorted(model for model in asked if not any(is_of_model(pool, model) for pool in pools))


def _about_names(trace: Trace, fleet: Fleet) -> Iterator[str]:
    seen = {name for job in trace.jobs for name in (job.user, job.account, fleet.tenant_of(job))}
    if strangers := sorted({*fleet.homes, *fleet.contracts, *fleet.tenants} - seen):
        yield f"The trace has no job of {', '.join(strangers[:MOST_CAUSES])}, whom the fleet file names."
    spellings: dict[str, str] = {}
    for name in sorted(seen):
        if (other := spellings.setdefault(likeness(name), name)) != name:
            yield f"The trace has both {other!r} and {name!r}, which count as two."


def _about_refused(refused: Mapping[str, Sequence[str]]) -> Iterator[str]:
    causes = list(refused.items())
    for why, ids in causes[:MOST_CAUSES]:
        yield f"No cluster can hold {_jobs(len(ids))} ({ids[0]}{', ...' * (len(ids) > 1)}). {why}"
    if rest := sum(len(ids) for _, ids in causes[MOST_CAUSES:]):
        yield f"No cluster can hold {_jobs(rest)} more."


def prepare(
    trace: Trace, fleet: Fleet, load: float | None = None, overestimate: float = OVERESTIMATE
) -> Study:
    desk = Desk(fleet, Site(pools := fleet.pools()))
    foreign, jobs, refused = _foreign_models(trace, pools), [], defaultdict(list)
    for job in trace.jobs:
        job = replace(job, gpu_model="") if job.gpu_model in foreign else job
        if desk.tiers(job):
            jobs.append(job)
        else:
            tier = Tier.RECLAIMABLE if job.tier == Tier.RECLAIMABLE else Tier.FLEXIBLE
            refused[why_never(need_of(job, tier), desk.owner(job), pools)].append(job.id)
    if not jobs:
        raise Malformed(f"No job of the trace fits the fleet. {next(iter(refused))}")
    notes = [
        *(f"Left out {_jobs(count)} that {cause}." for cause, count in trace.skipped.items()),
        *(f"The fleet names no {model} GPUs, so jobs that ask for them take any." for model in foreign),
        *_about_refused(refused),
        *_about_names(trace, fleet),
    ]
    timed = with_limits(at_load(jobs, fleet.gpus, load) if load else jobs, overestimate)
    return Study(timed, len(trace.jobs) - len(jobs), notes)


def _waits(runs: Sequence[Run]) -> Waits:
    waits = [run.waited for run in runs]
    return Waits(len(waits), round(fmean(waits), 1), round(max(waits), 1))


def _large(sizes: Counter[int]) -> int:
    left = math.ceil(sizes.total() * LARGEST_SHARE)
    for gpus in sorted(sizes, reverse=True):
        if (left := left - sizes[gpus]) <= 0:
            break
    return gpus


def outcome_of(replay: Replay) -> Outcome:
    runs, by_gpus, by_tenant = replay.runs, defaultdict(list), defaultdict(list)
    for run in runs:
        by_gpus[run.job.gpus].append(run)
        by_tenant[run.owner.tenant].append(run)
    waits, large = sorted(run.waited for run in runs), _large(Counter(run.job.gpus for run in runs))
    capacity = replay.gpus * (replay.seconds - runs[0].job.submitted)
    return Outcome(
        policy=replay.policy,
        jobs=len(runs),
        mean_wait_seconds=round(fmean(waits), 1),
        median_wait_seconds=round(waits[math.ceil(len(waits) * 0.5) - 1], 1),
        p95_wait_seconds=round(waits[math.ceil(len(waits) * 0.95) - 1], 1),
        longest_wait_seconds=round(waits[-1], 1),
        large_job_gpus=large,
        large_job_wait_seconds=_waits([run for run in runs if run.job.gpus >= large]).mean_wait_seconds,
        idle_gpu_hours=round(replay.idle_gpu_seconds / 3600, 2),
        idle_share=round(replay.idle_gpu_seconds / capacity, 4),
        utilisation=round(sum(run.job.gpus * run.job.seconds for run in runs) / capacity, 4),
        hours=round(capacity / replay.gpus / 3600, 2),
        preemptions=replay.preemptions,
        commits=replay.commits,
        recalls=replay.recalls,
        by_gpus={gpus: _waits(by_gpus[gpus]) for gpus in sorted(by_gpus)},
        by_tenant={tenant: _waits(by_tenant[tenant]) for tenant in sorted(by_tenant)},
    )
