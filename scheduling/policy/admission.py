"""Whether the fleet can honour one more promise at every instant of its term, and where."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time
from itertools import pairwise


@dataclass(frozen=True, slots=True)
class Promise:
    cluster: str  # empty on one that may be pinned anywhere
    gpu_model: str
    gpus: int
    starts: datetime
    ends: datetime


@dataclass(frozen=True, slots=True)
class Shortfall:
    gpus: int
    starts: datetime
    ends: datetime

    def __str__(self) -> str:
        return f"{self.gpus} short from {_when(self.starts)} to {_when(self.ends)}"


class Oversold(Exception):
    def __init__(self, wanted: Promise, shortfalls: Sequence[Shortfall]) -> None:
        self.wanted, self.shortfalls = wanted, tuple(shortfalls)
        where = f" on {wanted.cluster}" if wanted.cluster else ""
        super().__init__(f"{wanted.gpus} {wanted.gpu_model}{where} is {', and '.join(map(str, shortfalls))}")


def _when(moment: datetime) -> str:
    moment = moment.astimezone(UTC)
    return f"{moment:%Y-%m-%d}" if moment.time() == time.min else f"{moment:%Y-%m-%d %H:%M} UTC"


def _unsold(
    wanted: Promise, capacity: Mapping[str, int], made: Sequence[Promise]
) -> Iterator[tuple[datetime, datetime, dict[str, int]]]:
    """Each stretch of the term in which nothing begins or ends, with the GPUs left on each cluster."""
    rivals = [promise for promise in made if promise.gpu_model == wanted.gpu_model]
    inside = {at for p in rivals for at in (p.starts, p.ends) if wanted.starts < at < wanted.ends}
    for starts, ends in pairwise(sorted(inside | {wanted.starts, wanted.ends})):
        sold = [promise for promise in rivals if promise.starts <= starts < promise.ends]
        left = {c: gpus - sum(p.gpus for p in sold if p.cluster == c) for c, gpus in capacity.items()}
        yield starts, ends, {cluster: max(0, gpus) for cluster, gpus in left.items()}


def unsold(wanted: Promise, capacity: Mapping[str, int], made: Sequence[Promise]) -> dict[str, int]:
    """The GPUs on each cluster that are left throughout the term."""
    stretches = [left for _, _, left in _unsold(wanted, capacity, made)]
    return {cluster: min(left[cluster] for left in stretches) for cluster in capacity}


def pin(
    wanted: Promise, capacity: Mapping[str, int], made: Sequence[Promise], preferred: Sequence[str] = ()
) -> list[Promise]:
    """Pin a promise to as few clusters as will hold it. `capacity` has its model's GPUs, by cluster."""
    if wanted.cluster:
        capacity = {wanted.cluster: capacity.get(wanted.cluster, 0)}
    shortfalls: list[Shortfall] = []
    for starts, ends, left in _unsold(wanted, capacity, made):
        if (short := wanted.gpus - sum(left.values())) > 0:
            joins = shortfalls and (shortfalls[-1].gpus, shortfalls[-1].ends) == (short, starts)
            shortfalls.append(Shortfall(short, shortfalls.pop().starts if joins else starts, ends))
    if shortfalls:
        raise Oversold(wanted, shortfalls)

    throughout = unsold(wanted, capacity, made)
    if (short := wanted.gpus - sum(throughout.values())) > 0:
        # There are always enough, but not on the same clusters, and a commitment doesn't wander.
        raise Oversold(wanted, [Shortfall(short, wanted.starts, wanted.ends)])
    pins, remaining = [], wanted.gpus
    while remaining:
        cluster = max(
            throughout, key=lambda c: (throughout[c] >= remaining and c in preferred, throughout[c])
        )
        gpus = min(remaining, throughout.pop(cluster))
        pins.append(Promise(cluster, wanted.gpu_model, gpus, wanted.starts, wanted.ends))
        remaining -= gpus
    return pins
