from dataclasses import dataclass
from decimal import Decimal

from billing.rating.charges import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class Breach:
    """A service level that a month missed, and the part of that month's charges that goes back for it."""

    level: int  # tells one service level's credit from another's
    contract: int
    description: str
    percent: Decimal
    kinds: frozenset[Kind]  # the contract's charges that it is a part of
    subject: str = ""  # narrows those to one GPU model or model
