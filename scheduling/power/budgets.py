"""Which nodes may be open, so that no budget is exceeded whatever Slurm starts on them.

An open node counts at full load. One that is drained counts as the work that it still has.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from scheduling.power.wants import GUARANTEED, Want
from scheduling.power.watts import Draw, Key, Load

SLACK = 1e-6  # of sums of floats


@dataclass(frozen=True, slots=True, kw_only=True)
class Budgeted(Draw):
    supplies: tuple[str, ...]  # its rack and its site, where those have budgets
    usable: bool = True  # it would take work, but for power
    asleep: bool = False
    held: bool = False
    shut: bool = False  # held, and seen to be drained before its jobs were last listed


@dataclass(frozen=True, slots=True)
class Plan:
    hold: Mapping[Key, str]  # every node that is to be held, and the supply that has no room for it
    stop: frozenset[int]  # weaker work that uses the power that guaranteed work waits for


class _Room:
    """What is left of each budget, with every machine drawing `now`."""

    def __init__(self, budgets: Mapping[str, float], now: Mapping[Budgeted, float]) -> None:
        self.left, self._now = dict(budgets), now
        for machine, watts in now.items():
            for supply in machine.supplies:
                self.left[supply] -= watts

    def _costs(self, machines: Iterable[Budgeted]) -> dict[str, float]:
        costs: dict[str, float] = {}
        for machine in machines:
            for supply in machine.supplies:
                costs[supply] = costs.get(supply, 0) + machine.most - self._now[machine]
        return costs

    def short(self, machines: Iterable[Budgeted]) -> dict[str, float]:
        lacking = {supply: cost - self.left[supply] for supply, cost in self._costs(machines).items()}
        return {supply: watts for supply, watts in lacking.items() if watts > SLACK}

    def take(self, machines: Iterable[Budgeted]) -> None:
        for supply, cost in self._costs(machines).items():
            self.left[supply] -= cost


def _rank(machine: Budgeted) -> tuple[object, ...]:
    return not machine.usable, -machine.firm, -machine.used, machine.asleep, machine.held, machine.key


def _firm_room(machines: Iterable[Budgeted], budgets: Mapping[str, float]) -> _Room:
    return _Room(budgets, {machine: machine.at(machine.firm) for machine in machines})


def beyond_reach(
    machines: Sequence[Budgeted], budgets: Mapping[str, float], pools: Iterable[Collection[Key]]
) -> set[Key]:
    """The nodes that would stay held even if their pool had all the power that can be taken back."""
    barred = set()
    for pool in pools:
        room = _firm_room(machines, budgets)
        for machine in sorted((m for m in machines if m.key in pool), key=_rank):
            if room.short([machine]):
                barred.add(machine.key)
            else:
                room.take([machine])
    return barred


def _victims(
    short: dict[str, float], loads: Sequence[Load], closing: Mapping[Key, Budgeted], gone: Collection[int]
) -> list[int]:
    """None unless they are enough. Work on a node that stays open frees nothing."""
    chosen = []
    weaker = (load for load in loads if load.leaving or (load.level < GUARANTEED and not load.safe))
    for load in sorted(weaker, key=lambda load: (not load.leaving, load.id not in gone, load.turn)):
        freed = [
            (supply, share * (machine.most - machine.idle))
            for key, share in load.shares.items()
            if share and (machine := closing.get(key))
            for supply in machine.supplies
            if short.get(supply, 0) > SLACK
        ]
        for supply, watts in freed:
            short[supply] -= watts
        if freed and not load.leaving:
            chosen.append(load.id)
    return chosen if max(short.values()) <= SLACK else []


def plan_budgets(
    machines: Sequence[Budgeted], budgets: Mapping[str, float], wants: Sequence[Want], loads: Sequence[Load]
) -> Plan:
    """Power goes to what is owed or overdue, to nodes at work, to waiting work, and then to idle nodes."""
    room, ever = _Room(budgets, {m: m.at(m.used) for m in machines}), _firm_room(machines, budgets)
    undecided = {machine.key: machine for machine in sorted(machines, key=_rank)}
    opened: list[Budgeted] = []
    hold: dict[Key, str] = {}
    stop: set[int] = set()

    def offer(keys: Iterable[Key], *, saving: bool = False, owed: bool = False) -> dict[str, float]:
        group = [undecided[key] for key in sorted(keys) if key in undecided]
        short = room.short(group)
        if saving and short and ever.short(group):
            return {}
        if saving or not short:
            room.take(group)
            ever.take(group)
            for machine in group:
                del undecided[machine.key]
            if short:
                hold.update({machine.key: min(short) for machine in group if machine.held or not owed})
            opened.extend(machine for machine in group if machine.key not in hold)
        return short

    known = [want for want in wants if not want.guess]
    for want in sorted(known, key=lambda want: not want.guaranteed):
        pressing = want.guaranteed or want.overdue
        if pressing and (short := offer(want.nodes, saving=True, owed=want.guaranteed)) and want.guaranteed:
            stop.update(_victims(short, loads, undecided, stop))
    for machine in [machine for machine in undecided.values() if machine.used and machine.usable]:
        offer([machine.key])
    for want in known:
        offer(want.nodes)
    for key in list(undecided):
        if short := offer([key]):
            hold[key] = min(short)

    # Power that another node is to give up isn't free until Slurm has drained that one.
    meanwhile = _Room(budgets, {m: m.at(m.used) if m.shut else m.most for m in machines})
    for machine in opened:
        if machine.held and (short := meanwhile.short([machine])):
            hold[machine.key] = min(short)
        elif machine.held:
            meanwhile.take([machine])
    return Plan(hold, frozenset(stop))
