"""Usage summed by group and meter, with what it cost for those who may see that."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from billing.exports.formats import Row
from billing.exports.selection import Selection
from billing.exports.shares import Pricing, Shares, Who, apportioned
from billing.rating.charges import Kind, Use
from billing.rating.money import rounded
from billing.rating.tariff import HOUR
from tenants.models import Meter, Tenant

# What a contract charges whatever is used is in no ledger. It gets meters of its own, in these units.
CONTRACT_METERS = {Kind.RESERVED: ("reserved_gpu_seconds", HOUR), Kind.FEE: ("fee_months", 1)}
LABELS = dict(Meter.choices)


class Key(NamedTuple):
    group: tuple[str, ...]
    meter: str
    description: str
    currency: str = ""


def _named(selection: Selection) -> list[str]:
    return [name for name in selection.group_by if name != "tenant"]


def group_columns(selection: Selection, *, money: bool) -> list[str]:
    """The tenant is always there, since two tenants' projects or institutions may have one name."""
    columns = ["tenant", *_named(selection), "meter", "quantity", "start", "end", "description"]
    return [*columns, "cost", "currency"] if money else columns


class _Totals:
    def __init__(self, selection: Selection, projects: Collection[str] | None) -> None:
        self.selection, self.projects = selection, projects
        self.named, self.split_by = _named(selection), selection.split_by
        self.quantities: dict[Key, Fraction] = defaultdict(Fraction)
        self.costs: dict[Key, Decimal] = defaultdict(Decimal)

    def key(self, use: Use, who: Who, description: str = "") -> Key | None:
        """None for what the export leaves out."""
        values = {"project": use.project, "model": use.gpu_model or use.model}
        values |= zip(self.split_by, who, strict=False)
        hidden = self.projects is not None and use.project not in self.projects
        if hidden or not self.selection.keeps(use.project, values.get("institution", "")):
            return None
        group = tuple(values.get(name, "") for name in self.named)
        return Key(group, use.meter, description or LABELS.get(use.meter, ""))

    def add_usage(self, shares: Shares) -> None:
        for use in shares.used:
            for who, quantity in shares.of(use, self.selection.period).items():
                if key := self.key(use, who):
                    self.quantities[key] += quantity

    def _charge(self, key: Key, currency: str, quantity: Fraction, cost: Decimal) -> None:
        key = key._replace(currency=currency)
        self.quantities[key] += quantity
        self.costs[key] += cost

    def add_costs(self, shares: Shares, pricing: Pricing) -> None:
        """Usage moves to the row of its currency. What no contract covers stays behind, with no cost."""
        for charge in pricing.charges(shares):
            if charge.use is None:
                meter, units = CONTRACT_METERS[charge.kind]
                own = Use(meter, gpu_model=charge.subject if charge.kind == Kind.RESERVED else "")
                if key := self.key(own, (), charge.description):
                    self._charge(key, charge.currency, charge.quantity * units, pricing.cost(charge))
                continue
            theirs = shares.of(charge.use, charge.period)
            for who, cost in apportioned(pricing.cost(charge), theirs).items():
                if key := self.key(charge.use, who):
                    self.quantities[key] -= theirs[who]
                    self._charge(key, charge.currency, theirs[who], cost)


def group_rows(
    tenant: Tenant, selection: Selection, projects: Collection[str] | None, now: datetime
) -> Iterator[Row]:
    """Given `projects`, only those and no money."""
    period, totals = selection.period, _Totals(selection, projects)
    pricing = Pricing(tenant, period, now) if projects is None else None
    cuts = [end for window in pricing.windows for end in (window.start, window.end)] if pricing else []
    shares = Shares(tenant, period.cut_at(cuts), selection.split_by)
    totals.add_usage(shares)
    if pricing:
        totals.add_costs(shares, pricing)
    for key, quantity in sorted(totals.quantities.items()):
        if quantity or totals.costs.get(key):
            yield {
                "tenant": tenant.slug,
                **dict(zip(totals.named, key.group, strict=True)),
                "meter": key.meter,
                "quantity": rounded(quantity).normalize(),
                "start": period.start,
                "end": period.end,
                "description": key.description,
                "cost": totals.costs.get(key),
                "currency": key.currency or None,
            }
