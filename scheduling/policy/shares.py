"""Splitting a cap into shares that sum to it, because Slurm counts each limit on each cluster alone.

A share shrinks first. Only once its cluster has confirmed that and vacated it does `held` fall, and another
share grows only into what nobody holds. So the limits in force never sum past the cap, wherever this stops.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from scheduling.policy.weights import UNITS_PER_GPU

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True, slots=True, kw_only=True)
class Slot:
    """One place where a limit is written. All is in billing units."""

    granted: int = 0  # the limit that it should have
    held: int = 0  # the most that it may still allow, or have in use
    used: int = 0
    weight: int = 0  # its part of what nobody asks for
    frozen: bool = False  # its cluster isn't answering


@dataclass(frozen=True, slots=True)
class Claim(Generic[K]):
    slot: K
    units: int  # of one job, or one task
    count: int = 1


class _Budget(Generic[K]):
    def __init__(self, cap: int, slots: Mapping[K, Slot]) -> None:
        self.left = cap
        self.given = dict.fromkeys(slots, 0)

    def give(self, key: K, units: int) -> None:
        units = max(0, min(units, self.left))
        self.given[key] += units
        self.left -= units


def _spread(budget: _Budget[K], weights: Mapping[K, int]) -> None:
    """In whole GPUs where it can be, so that the shares come as near to the weights as they may."""
    total = sum(weights.values())
    whole = budget.left + sum(budget.given[key] for key in weights)
    for key in sorted(weights, key=lambda key: -weights[key]):
        budget.give(key, whole * weights[key] // total // UNITS_PER_GPU * UNITS_PER_GPU - budget.given[key])
    while weights and budget.left:
        budget.give(
            max(weights, key=lambda key: whole * weights[key] / total - budget.given[key]), UNITS_PER_GPU
        )


def targets(cap: int, slots: Mapping[K, Slot], claims: Sequence[Claim[K]], *, level: bool) -> dict[K, int]:
    """Where the shares should end up. `claims` are waiting jobs, in the order of their turns."""
    budget = _Budget(cap, slots)
    for key, slot in slots.items():
        if slot.frozen:
            budget.give(key, slot.granted)
            budget.left = max(0, budget.left - max(0, max(slot.held, slot.used) - slot.granted))
    live = {key: slot for key, slot in slots.items() if not slot.frozen}
    reach, spare = budget.left, budget.left - sum(slot.used for slot in live.values())

    # Jobs are served while the cap has room. Then the next in line gathers what running jobs will give up.
    served: dict[K, int] = {}
    gathering = None
    for claim in claims:
        if claim.slot not in live or not 0 < claim.units <= reach:
            continue
        if gathering not in (None, claim.slot):
            break
        served[claim.slot] = served.get(claim.slot, 0) + claim.units * claim.count
        spare -= claim.units * claim.count
        gathering = claim.slot if spare < 0 else None
    for key in sorted(served, key=lambda key: key == gathering):
        budget.give(key, live[key].used + served[key])
    for key, slot in live.items():
        budget.give(key, slot.used - budget.given[key])
    if gathering is not None:
        # It waits for what it lacks, and doesn't sit meanwhile on what an earlier job could use now.
        others = sum(max(budget.given[key], slot.used) for key, slot in live.items() if key != gathering)
        budget.given[gathering] = max(0, min(budget.given[gathering], reach - others))
    # What is idle stays where it is, since each move costs two writes, or goes back to an even spread.
    for key, slot in sorted(live.items(), key=lambda item: -item[1].granted):
        if not (level and any(other.weight for other in live.values())):
            budget.give(key, slot.granted - budget.given[key])
    _spread(budget, {key: slot.weight for key, slot in live.items() if slot.weight})
    return budget.given


def reshare(
    cap: int, slots: Mapping[K, Slot], claims: Sequence[Claim[K]], *, level: bool = False
) -> dict[K, int]:
    """The limit that each slot may be given now, on the way to its target."""
    wanted = targets(cap, slots, claims, level=level)
    free = cap - sum(max(slot.held, slot.used) for slot in slots.values())
    granted = {}
    for key in dict.fromkeys([*(claim.slot for claim in claims), *slots]):
        own = max(slots[key].held, slots[key].used)
        granted[key] = min(wanted[key], own + max(0, free))
        free -= max(0, granted[key] - own)
    return granted


def confirmed(slot: Slot, limit: int | None) -> int:
    """What a slot holds, given its controller's limit and `used`, with no writing under way."""
    return slot.held if limit is None else min(slot.held, max(slot.granted, limit, slot.used))
