"""What rating takes from the ledger, and what it gives back."""

from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from billing.rating.periods import Period


class Kind(StrEnum):
    """Of a charge, or of an invoice's line. Invoices list them in this order."""

    RESERVED = "reserved"  # a contract's reserved GPUs, used or not
    GUARANTEED = "guaranteed"  # work on those, which costs nothing more while they are paid for
    RESERVATION = "reservation"  # booked GPUs, used or not
    BOOKED = "booked"  # work on those, which costs nothing more
    FLEXIBLE = "flexible"
    RECLAIMABLE = "reclaimable"
    ENDPOINT = "endpoint"  # the GPUs of a tenant's own models and services
    CPU = "cpu"
    REFUND = "refund"  # time lost to a node's failure, or spent twice in a move that Moorage chose
    WAIVED = "waived"  # a superseded job's time, which costs nothing
    INPUT_TOKENS = "input_tokens"
    OUTPUT_TOKENS = "output_tokens"
    STORAGE = "storage"
    FEE = "fee"
    # Only on invoices.
    SERVICE_CREDIT = "service_credit"
    ADJUSTMENT = "adjustment"
    PREPAID = "prepaid"


class Unit(StrEnum):
    GPU_HOUR = "GPU-hour"
    CPU_HOUR = "CPU-hour"
    MILLION_TOKENS = "million tokens"
    GB_MONTH = "GB-month"
    MONTH = "month"


class Use(NamedTuple):
    """The columns of the ledger that decide what a row costs, and which line it is on."""

    meter: str
    project: str = ""
    tier: str = ""
    gpu_model: str = ""
    model: str = ""
    booked: bool = False  # it ran in its project's reservation
    dedicated: bool = False  # it is a tenant's own endpoint's


class Metered(NamedTuple):
    """A ledger row, or the sum of several: a quantity used evenly over a period, or at one instant."""

    use: Use
    period: Period
    quantity: Fraction


@dataclass(frozen=True, slots=True, kw_only=True)
class Charge:
    """One thing at one price, over a stretch of one month."""

    kind: Kind
    period: Period
    contract: int
    currency: str
    subject: str  # a GPU model, a model, a volume or a fee's name
    description: str
    quantity: Fraction
    unit: Unit
    unit_price: Fraction
    use: Use | None = None  # None for what the contract itself charges
    metered: Fraction = Fraction(0)  # in the ledger's own unit
    unpriced: bool = False  # the contract names no price for it, so it costs nothing

    @property
    def amount(self) -> Fraction:
        return self.quantity * self.unit_price

    @property
    def project(self) -> str:
        return self.use.project if self.use else ""
