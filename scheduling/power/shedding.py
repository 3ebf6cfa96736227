"""What a site gives up in an emergency: reclaimable work, then speed, then flexible work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scheduling.placement.snapshot import LEVEL
from scheduling.power.watts import Draw, Key, Load
from tenants.tiers import Tier

LOWEST_CAP = 0.4  # of the way from idle to full load. BMCs refuse less, or the machine crawls.
WORTH_CAPPING = 0.02  # a cap that would take off less of its full load isn't asked for


@dataclass(frozen=True, slots=True, kw_only=True)
class Sheddable(Draw):
    reading: float | None = None
    cap: int | None = None  # in force, or on its way
    cappable: bool = False

    @property
    def watts(self) -> float:
        return min(self.at(self.used), self.cap or math.inf) if self.reading is None else self.reading


@dataclass(frozen=True, slots=True)
class Shedding:
    stop: tuple[int, ...]
    caps: Mapping[Key, int]
    watts: float  # what the site is expected to draw afterwards
    reason: str


class _Outlook:
    def __init__(self, machines: Sequence[Sheddable]) -> None:
        self.machines = {machine.key: machine for machine in machines}
        self.uncapped = {machine.key: machine.watts for machine in machines}
        self.caps: dict[Key, int] = {}
        self.total = sum(self.uncapped.values())

    def of(self, key: Key) -> float:
        return min(self.uncapped[key], self.caps.get(key, math.inf))

    def without(self, load: Load) -> None:
        for key, share in load.shares.items():
            if (machine := self.machines.get(key)) and machine.used:
                was, idle = self.of(key), min(machine.idle, machine.watts)
                part = (machine.watts - idle) * share / machine.used
                self.uncapped[key] = max(idle, self.uncapped[key] - part)
                self.total += self.of(key) - was

    def cap(self, target: float) -> None:
        """Each gives the same part of what it could."""
        spare = {
            key: watts
            for key, machine in self.machines.items()
            if machine.cappable
            if (watts := self.of(key) - machine.at(LOWEST_CAP)) > WORTH_CAPPING * machine.most
        }
        part = min(1.0, (self.total - target) / (sum(spare.values()) or 1))
        for key, watts in spare.items():
            was, machine = self.of(key), self.machines[key]
            cap = math.floor(was - max(part * watts, WORTH_CAPPING * machine.most))
            if cap < (machine.cap or math.inf):
                self.caps[key] = cap
                self.total += cap - was


def shed(machines: Sequence[Sheddable], loads: Sequence[Load], target: int | None) -> Shedding:
    """With no target, all that may be shed is."""
    outlook, stop, goal = _Outlook(machines), [], target or -math.inf
    here = sorted((x for x in loads if x.shares.keys() & outlook.machines.keys()), key=lambda x: x.turn)

    def give_up(tier: Tier) -> None:
        for load in here:
            if load.level == LEVEL[tier] and not load.leaving and outlook.total > goal:
                stop.append(load.id)
                outlook.without(load)

    for load in here:
        if load.leaving:
            outlook.without(load)
    give_up(Tier.RECLAIMABLE)
    if outlook.total > goal:
        outlook.cap(goal)
    give_up(Tier.FLEXIBLE)

    if stop or outlook.caps:
        reason = f"Workloads being stopped: {len(stop)}. Machines being capped: {len(outlook.caps)}."
    elif outlook.total <= goal:
        reason = "The target is met."
    else:
        reason = "Nothing more can be shed: guaranteed work and the site's own jobs stay."
    return Shedding(tuple(stop), outlook.caps, outlook.total, reason)
