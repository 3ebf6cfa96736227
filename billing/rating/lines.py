"""From a month's charges to an invoice's lines: only what earlier invoices haven't already billed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal

from billing.rating.charges import Charge, Kind, Use
from billing.rating.credits import Breach
from billing.rating.money import in_currency, percent_of, rounded, spelled
from billing.rating.periods import Period

ZERO = Decimal(0)
_ORDER = {kind: place for place, kind in enumerate(Kind)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """A line, before it is on an invoice or after it has been read back from one."""

    key: str = ""  # the same whenever the same charge is rated again
    kind: Kind
    month: date
    period: Period
    currency: str
    description: str
    amount: Decimal
    contract: str = ""
    subject: str = ""
    quantity: Decimal = ZERO
    unit: str = ""
    unit_price: Decimal = ZERO
    unpriced: bool = False
    use: Use | None = None
    metered: Decimal = ZERO
    after: int = 0
    through: int = 0
    reversal: bool = False
    prepayment: int | None = None
    adjustment: int | None = None


def _key(*parts: object) -> str:
    """Issued lines store it, so what goes into it can never change."""
    return hashlib.sha1("\0".join(map(str, parts)).encode(), usedforsecurity=False).hexdigest()


def _item(charge: Charge, month: date, contract: str, through: int) -> Item:
    price, period = rounded(charge.unit_price), charge.period
    return Item(
        key=_key(
            *(charge.kind, charge.contract, charge.currency, charge.subject, price),
            *(period.start.timestamp(), period.end.timestamp(), *(charge.use or ())),
        ),
        kind=charge.kind,
        month=month,
        period=period,
        currency=charge.currency,
        description=charge.description,
        amount=in_currency(charge.amount, charge.currency),
        contract=contract,
        subject=charge.subject,
        quantity=rounded(charge.quantity),
        unit=charge.unit,
        unit_price=price,
        unpriced=charge.unpriced,
        use=charge.use,
        metered=rounded(charge.metered),
        through=through,
    )


def _credits(
    breaches: Iterable[Breach], contract: str, items: Sequence[Item], period: Period
) -> Iterator[Item]:
    """Together they never give back more than the contract charged in that currency."""
    left = sum((item.amount for item in items), ZERO)
    for breach in breaches:
        covered = [i for i in items if i.kind in breach.kinds and breach.subject in ("", i.subject)]
        base, currency = sum((item.amount for item in covered), ZERO), items[0].currency
        if (amount := min(left, percent_of(base, breach.percent, currency))) > 0:
            left -= amount
            yield Item(
                key=_key(Kind.SERVICE_CREDIT, breach.level, currency, items[0].month),
                kind=Kind.SERVICE_CREDIT,
                month=items[0].month,
                period=period,
                currency=currency,
                description=f"{breach.description.rstrip('.')}. "
                f"{breach.percent.normalize():f}% of {spelled(base, currency)}",
                amount=-amount,
                contract=contract,
                subject=breach.subject,
            )


def items_of(
    month: date,
    period: Period,
    charges: Iterable[Charge],
    breaches: Sequence[Breach],
    references: Mapping[int, str],
    through: int,
) -> list[Item]:
    """All that the month costs, each charge rounded to its currency."""
    by_contract = defaultdict(list)
    for charge in charges:
        by_contract[charge.contract, charge.currency].append(
            _item(charge, month, references[charge.contract], through)
        )
    items = []
    for (contract, _), theirs in by_contract.items():
        missed = [breach for breach in breaches if breach.contract == contract]
        items += [*theirs, *_credits(missed, references[contract], theirs, period)]
    return items


def _less(item: Item, billed: Item) -> Item:
    return replace(
        item,
        amount=item.amount - billed.amount,
        quantity=item.quantity - billed.quantity,
        metered=item.metered - billed.metered,
    )


def _negated(item: Item) -> Item:
    return replace(item, amount=-item.amount, quantity=-item.quantity, metered=-item.metered)


def unbilled(items: Iterable[Item], billed: Iterable[Item]) -> list[Item]:
    """What must be added to the billed lines, oldest first, for them to come to the items.

    Late usage adds to a charge. A new price takes the old charge back whole, and makes another.
    """
    standing: dict[str, Item] = {}
    for line in billed:
        standing[line.key] = _less(line, _negated(standing[line.key])) if line.key in standing else line
        if line.reversal:
            del standing[line.key]
    due = []
    for item in items:
        if before := standing.pop(item.key, None):
            item = replace(_less(item, before), after=before.through)
        due.append(item)
    due += [replace(_negated(line), after=0, reversal=True) for line in standing.values()]
    return [item for item in due if item.amount or item.quantity]


def in_order(items: Iterable[Item], month: date) -> list[Item]:
    """The invoice's own month comes first."""
    return sorted(
        items,
        key=lambda i: (
            i.month != month,
            i.month,
            _ORDER[i.kind],
            i.use.project if i.use else "",
            i.subject,
            i.description,
            not i.reversal,
            i.period,
        ),
    )
