"""Drawing on prepaid credit, or on grants."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from billing.rating.periods import Period

NEVER = datetime(9000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Pot:
    id: int
    term: Period
    size: Decimal
    used: Decimal = Decimal(0)

    @property
    def left(self) -> Decimal:
        return max(Decimal(0), self.size - self.used)


def draw(pots: Iterable[Pot], period: Period, owed: Decimal) -> dict[int, Decimal]:
    """By pot, of those that are good for some of the period. What expires first goes first.

    Less than nothing goes back into the pots that were drawn on last.
    """
    usable = sorted((pot for pot in pots if pot.term.overlap(period)), key=lambda pot: (pot.term.end, pot.id))
    drawn = {}
    for pot in usable if owed > 0 else reversed(usable):
        if part := min(owed, pot.left) if owed > 0 else max(owed, -pot.used):
            drawn[pot.id] = part
            owed -= part
    return drawn


def spend(pots: Iterable[Pot], costs: Iterable[tuple[Period, Decimal]]) -> list[Pot]:
    """The pots after each period in turn has drawn its cost."""
    after = list(pots)
    for period, cost in costs:
        drawn = draw(after, period, cost)
        after = [Pot(pot.id, pot.term, pot.size, pot.used + drawn.get(pot.id, 0)) for pot in after]
    return after


def netted(costs: Sequence[tuple[Period, Decimal]]) -> list[tuple[Period, Decimal]]:
    """The same total with one sign, so that no credit is drawn for a cost that another period gives back."""
    sign = -1 if sum(cost for _, cost in costs) < 0 else 1
    offset = sum((abs(cost) for _, cost in costs if cost * sign < 0), Decimal(0))
    left = []
    for period, cost in reversed(costs):
        if cost * sign > 0:
            taken = min(abs(cost), offset)
            offset -= taken
            left.append((period, cost - sign * taken))
    return left[::-1]
