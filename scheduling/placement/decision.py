"""What a cycle decides about one job."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from scheduling.placement.fit import Fit
from scheduling.placement.room import Spot
from scheduling.placement.routes import Route
from scheduling.placement.score import Score
from scheduling.placement.snapshot import Limit, Pool, Waiting


class Step(StrEnum):
    START = "start"  # send it to a pool that can start it now
    COMMIT = "commit"  # send it to wait in a pool's own queue
    RECALL = "recall"  # take it back, because another pool can start it now
    WAIT = "wait"  # leave it where it is


class Offer(NamedTuple):
    score: Score
    pool: Pool
    fit: Fit
    route: Route
    spot: Spot | None  # None when it would have to wait there


@dataclass(slots=True)
class Decision:
    job: Waiting
    routes: Sequence[Route]
    step: Step = Step.WAIT
    chosen: Offer | None = None
    offers: Sequence[Offer] = ()  # the chosen one, and those that it beat
    blockers: Sequence[Limit | None] = ()  # for each route, the limit that has no room for it
    starts: float | None = None  # an estimate
    further: tuple[Spot, ...] = ()  # of an array, where its tasks after the first can start

    @property
    def nodes(self) -> list[str]:
        """Where the cycle found room. Slurm makes its own choice."""
        spot = self.chosen and self.chosen.spot
        return [self.chosen.pool.nodes[node].name for node in spot.nodes] if self.chosen and spot else []
