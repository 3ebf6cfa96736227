"""A contract through time: what it reserved, and what things cost, at each moment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from billing.rating.periods import Period

DEFAULT = "default"


class Priced(NamedTuple):
    item: str  # a tier, or one of the other things that a contract prices
    name: str  # a GPU model, a model, a volume, a fee's name, or "default"


class Quote(NamedTuple):
    amount: Fraction
    effective: datetime | None = None


@dataclass(frozen=True, slots=True)
class Version:
    """Terms as they were signed, or amended at `since`."""

    since: datetime
    term: Period
    currency: str
    reserved: Mapping[str, int] = field(default_factory=dict)
    prices: Mapping[Priced, Sequence[Quote]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Agreement:
    id: int
    reference: str
    ends: datetime  # as it stands now, since a contract can be ended after the fact
    versions: Sequence[Version]  # oldest first. The first holds from the start of time

    def _made_by(self, moment: datetime) -> Sequence[Version]:
        return self.versions[: max(1, sum(version.since <= moment for version in self.versions))]

    def term_at(self, moment: datetime) -> Period:
        term = self._made_by(moment)[-1].term
        return Period(term.start, max(term.start, min(term.end, self.ends)))

    def currency_at(self, moment: datetime) -> str:
        return self._made_by(moment)[-1].currency

    def reserved_at(self, moment: datetime) -> Mapping[str, int]:
        return self._made_by(moment)[-1].reserved if moment in self.term_at(moment) else {}

    def prices_at(self, moment: datetime) -> dict[Priced, Fraction]:
        """An amendment holds from when it was made. Only a price with a date of its own reaches back."""
        made = self._made_by(moment)
        prices = {
            priced: quote.amount
            for priced, quotes in made[-1].prices.items()
            for quote in quotes
            if quote.effective is None
        }
        for version in self.versions[len(made) - 1 :]:
            for priced, quotes in version.prices.items() if version.currency == made[-1].currency else ():
                if dated := [
                    (q.effective, q.amount) for q in quotes if q.effective and q.effective <= moment
                ]:
                    prices[priced] = max(dated)[1]
        return prices

    def changes(self) -> Iterator[datetime]:
        """Every moment at which one of those answers may change."""
        yield self.ends
        for version in self.versions:
            yield from (version.since, version.term.start, version.term.end)
            yield from (q.effective for quotes in version.prices.values() for q in quotes if q.effective)


@dataclass(frozen=True, slots=True)
class Gpu:
    """The names under which a contract may price a cluster's GPU, the closest first."""

    names: tuple[str, ...]
    whole: tuple[str, ...] = ()  # of a MIG slice: the names of its card
    fraction: Fraction = Fraction(1)  # of that card
