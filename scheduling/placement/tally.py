"""How much of each limit is in use, as one cycle hands it out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from scheduling.placement.routes import charges_of
from scheduling.placement.snapshot import LEVEL, Limit, Running
from scheduling.policy.weights import UNITS_PER_GPU
from tenants.tiers import Tier

Charges = Sequence[tuple[Limit, int]]
GUARANTEED = LEVEL[Tier.GUARANTEED]


class Tally:
    def __init__(self, running: Iterable[Running]) -> None:
        self._used: dict[Limit, int] = defaultdict(int)
        # Guaranteed work isn't held back by its owner's weaker work, which is evicted to make room.
        self._guaranteed: dict[Limit, int] = defaultdict(int)
        self._saved: dict[Limit, int] = {}
        for job in running:
            self.charge(charges_of(job.owner, job.tier, job.place, job.gpus, job.units), LEVEL[job.tier])

    def charge(self, charges: Charges, level: int, times: int = 1) -> None:
        for limit, cost in charges:
            self._used[limit] += cost * times
            if level == GUARANTEED:
                self._guaranteed[limit] += cost * times

    def blocker(self, charges: Charges, level: int) -> Limit | None:
        used = self._guaranteed if level == GUARANTEED else self._used
        for limit, cost in charges:
            if used[limit] + cost > limit.gpus * UNITS_PER_GPU or self._saved.get(limit, -1) >= level:
                return limit
        return None

    def save_up(self, limit: Limit, level: int) -> bool:
        """Keep what comes free from later jobs, so that small ones don't starve a large one. True if new."""
        if new := self._saved.get(limit, -1) < level:
            self._saved[limit] = level
        return new
