"""The jobs to replay."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tenants.tiers import Tier

OVERESTIMATE = 3.0


class Malformed(Exception):
    """An input can't be used. The message says where, and why."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    id: str
    submitted: float
    seconds: float  # how long it runs
    gpus: int
    user: str = ""
    account: str = ""
    cluster: str = ""  # where the trace says that it ran
    gpu_model: str = ""
    tier: Tier | None = None  # None leaves it to the contract
    limit: float = 0  # its time limit; 0 when the trace has none


@dataclass(frozen=True, slots=True)
class Trace:
    jobs: tuple[Job, ...]  # in the order of their arrival, from time 0
    skipped: Mapping[str, int] = field(default_factory=dict)  # by cause, such as "used no GPU"


def load_of(jobs: Sequence[Job], gpus: int) -> float | None:
    """The GPU time asked for, over that which the fleet has from the first arrival to the last."""
    span = jobs[-1].submitted - jobs[0].submitted
    return sum(job.gpus * job.seconds for job in jobs) / (gpus * span) if span else None


def at_load(jobs: Sequence[Job], gpus: int, load: float) -> list[Job]:
    """Stretch or squeeze the gaps between arrivals. Run times stay."""
    if (present := load_of(jobs, gpus)) is None:
        raise Malformed("The jobs all arrive at once, so there are no gaps to scale to a load.")
    first = jobs[0].submitted
    return [replace(job, submitted=(job.submitted - first) * present / load) for job in jobs]


def with_limits(jobs: Sequence[Job], overestimate: float) -> list[Job]:
    """A missing limit is drawn evenly from 1 to `overestimate` times the run time, in whole minutes."""
    draw = random.Random(0).uniform
    limits = (job.limit or 60 * math.ceil(job.seconds * draw(1, overestimate) / 60) for job in jobs)
    # Slurm lets a job run a little past its limit.
    return [replace(job, limit=max(limit, job.seconds)) for job, limit in zip(jobs, limits, strict=True)]
