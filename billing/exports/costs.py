"""What a tenant owes for a period: its invoices' lines where it has whole invoiced months, or else rated."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from functools import cache

from django.conf import settings

from billing.exports.selection import Selection
from billing.exports.shares import Pricing, Shares, Who, apportioned
from billing.models import Invoice, Line
from billing.rating.charges import Kind
from billing.rating.money import in_currency, rounded
from billing.rating.periods import Period, month_of, period_of
from billing.reading.wording import figure
from tenants.models import Tenant

FINE_PLACES = 10  # a second is less than a millionth of a month


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    kind: Kind | None  # None for an invoice's tax
    description: str
    period: Period
    billing_period: Period
    amount: Decimal
    currency: str
    invoice: Invoice | None = None
    correction: bool = False
    contract: str = ""
    project: str = ""
    subject: str = ""
    quantity: Decimal = Decimal(0)
    unit: str = ""
    unit_price: Decimal = Decimal(0)
    unpriced: bool = False
    who: Who = ()  # empty for what belongs to no member


def _split(cost: Cost, weights: Mapping[Who, Fraction]) -> Iterator[Cost]:
    weights = {who: weight for who, weight in sorted(weights.items()) if weight}
    if not sum(weights.values()):
        yield cost
        return
    amounts, quantities = apportioned(cost.amount, weights), apportioned(cost.quantity, weights)
    yield from (replace(cost, who=who, amount=amounts[who], quantity=quantities[who]) for who in weights)


def _invoiced(tenant: Tenant, invoice: Invoice, by: Sequence[str]) -> Iterator[Cost]:
    lines, currency, month = list(invoice.lines.all()), invoice.currency, Period(invoice.starts, invoice.ends)

    @cache
    def ledger(of: date, through: int) -> Shares:
        """A month's, as it stood at that row."""
        ends = sorted({end for line in lines if line.month == of for end in (line.starts, line.ends)})
        return Shares(tenant, Period(ends[0], ends[-1]).cut_at(ends), by, through)

    for line in lines:
        period, weights = Period(line.starts, line.ends), {}
        if by and (use := line.used):
            weights = ledger(line.month, line.through).of(use, period)
            for who, billed in ledger(line.month, line.after).of(use, period).items() if line.after else ():
                weights[who] -= billed
        copied = (
            "description",
            "contract",
            "project",
            "subject",
            "quantity",
            "unit",
            "unit_price",
            "unpriced",
        )
        cost = Cost(
            kind=Kind(line.kind),
            period=period,
            billing_period=month,
            amount=in_currency(line.amount, currency),
            currency=currency,
            invoice=invoice,
            correction=bool(invoice.corrects_id) or line.month != invoice.month,
            **{name: getattr(line, name) for name in copied},
        )
        yield from _split(cost, weights)
    if invoice.tax:
        yield Cost(
            kind=None,
            description=f"Tax at {figure(invoice.tax_percent)}%",
            period=month,
            billing_period=month,
            amount=in_currency(invoice.tax, currency),
            currency=currency,
            invoice=invoice,
            correction=bool(invoice.corrects_id),
        )


def _rated(tenant: Tenant, pricing: Pricing, by: Sequence[str]) -> Iterator[Cost]:
    zone, references = settings.BILLING_ZONE, {a.id: a.reference for a in pricing.agreements}
    issued = Invoice.objects.filter(tenant=tenant, state=Invoice.State.ISSUED).order_by()
    lines = Line.objects.filter(invoice__in=issued).order_by().values_list("month", "invoice__currency")
    billed = set(lines.union(issued.values_list("month", "currency")))

    def invoiced(moment: datetime, currency: str) -> bool:
        return (month_of(moment, zone), currency) in billed and pricing.covers_month_of(moment)

    currencies = {version.currency for a in pricing.agreements for version in a.versions}
    still_open = [w for w in pricing.windows if not all(invoiced(w.start, name) for name in currencies)]
    shares = Shares(tenant, still_open, by)
    for charge in sorted(pricing.charges(shares), key=lambda c: (c.period, c.project, c.description)):
        if invoiced(charge.period.start, charge.currency):
            continue
        cost = Cost(
            kind=charge.kind,
            period=charge.period,
            billing_period=period_of(month_of(charge.period.start, zone), zone),
            amount=pricing.cost(charge),
            contract=references[charge.contract],
            quantity=rounded(charge.quantity, FINE_PLACES),
            unit_price=rounded(charge.unit_price),
            **{n: getattr(charge, n) for n in ("description", "currency", "project", "subject", "unit")},
            unpriced=charge.unpriced,
        )
        yield from _split(cost, shares.of(charge.use, charge.period) if by and charge.use else {})


def costs_of(tenant: Tenant, selection: Selection, now: datetime) -> Iterator[Cost]:
    """Unfiltered. An invoice is there whole or not at all, so its costs sum to its total."""
    period, by = selection.period, selection.split_by
    invoices = Invoice.objects.filter(
        tenant=tenant, state=Invoice.State.ISSUED, starts__gte=period.start, ends__lte=period.end
    )
    for invoice in invoices.order_by("month", "id").prefetch_related("lines"):
        yield from _invoiced(tenant, invoice, by)
    yield from _rated(tenant, Pricing(tenant, period, now), by)
