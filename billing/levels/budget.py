"""An error budget's arithmetic. Exact, so that a month which just meets its objective earns no credit."""

from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

# At this many times the pace that the objective allows, an hour takes a fiftieth of a month's budget.
FAST = Fraction(72, 5)
NOTICEABLE = Fraction(1, 50)
HALF = Fraction(1, 2)


class Health(StrEnum):
    UNMEASURED = "unmeasured"
    MET = "met"
    BURNING = "burning"
    SPENT = "spent"


@dataclass(frozen=True, slots=True)
class Count:
    """Starts, requests, or GPU-hours."""

    total: Fraction = Fraction(0)
    bad: Fraction = Fraction(0)
    to_come: Fraction = Fraction(0)  # known in advance, as the rest of a month's reserved GPU-hours are


@dataclass(frozen=True, slots=True)
class Budget:
    objective: Fraction  # in percent, and under 100
    month: Count
    last_hour: Count = Count()

    @property
    def tolerance(self) -> Fraction:
        return 1 - self.objective / 100

    @property
    def allowed(self) -> Fraction:
        return self.tolerance * (self.month.total + self.month.to_come)

    @property
    def left(self) -> Fraction:
        """Below zero once it is overspent."""
        return self.allowed - self.month.bad

    @property
    def used(self) -> Fraction:
        """In percent of the budget."""
        return 100 * self.month.bad / self.allowed if self.allowed else Fraction(0)

    @property
    def attainment(self) -> Fraction | None:
        return 100 * (1 - self.month.bad / self.month.total) if self.month.total else None

    @property
    def burn_rate(self) -> Fraction:
        """Of the last hour. At 1, the budget would last exactly the month."""
        hour = self.last_hour
        return hour.bad / hour.total / self.tolerance if hour.total else Fraction(0)

    @property
    def health(self) -> Health:
        if not self.month.total:
            return Health.UNMEASURED
        if self.left < 0:
            return Health.SPENT
        # A loose objective can't be missed 14 times over, and one failure in a quiet hour is no emergency.
        fast = self.burn_rate >= min(FAST, HALF / self.tolerance)
        return Health.BURNING if fast and self.last_hour.bad >= NOTICEABLE * self.allowed else Health.MET
