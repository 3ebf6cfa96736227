"""Putting lines together into draft invoices, and storing them."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from decimal import Decimal

from django.conf import settings
from django.db import connection

from billing.models import Adjustment, Invoice
from billing.rating.charges import Kind
from billing.rating.drawing import netted, spend
from billing.rating.lines import Item, in_order
from billing.rating.money import percent_of
from billing.rating.periods import period_of
from billing.reading.issued import COPIED, prepaid_pots
from billing.reading.parties import buyer_block, buyers_of, seller, seller_block
from tenants.models import Contract, Tenant

BILLING_LOCK = "the invoices"
COLUMNS = (
    "invoice_id",
    "position",
    "kind",
    "project",
    "starts",
    "ends",
    "use",
    "prepayment_id",
    "adjustment_id",
    *COPIED,
)


def store_lines(invoices: Iterable[tuple[Invoice, Sequence[Item]]]) -> None:
    """By COPY, since building thousands of rows through the ORM takes longer than summing the ledger."""
    columns = ", ".join(f'"{name}"' for name in COLUMNS)
    with connection.cursor() as cursor, cursor.copy(f"COPY billing_line ({columns}) FROM STDIN") as copy:
        for invoice, items in invoices:
            for position, item in enumerate(items, 1):
                copy.write_row(
                    (
                        *(invoice.pk, position, item.kind.value, item.use.project if item.use else ""),
                        *(item.period.start, item.period.end, item.use and json.dumps(item.use)),
                        *(item.prepayment, item.adjustment, *(getattr(item, name) for name in COPIED)),
                    )
                )


def _sum(items: Iterable[Item]) -> Decimal:
    return sum((item.amount for item in items), Decimal(0))


class Drafts:
    """One month's, for some tenants. All that they need is read at once."""

    def __init__(self, month: date, tenants: Collection[Tenant], through: int) -> None:
        self.month, self.through, self.period = month, through, period_of(month, settings.BILLING_ZONE)
        self.seller, self.buyers = seller_block(seller()), buyers_of(tenants)
        self.pots = prepaid_pots([tenant.pk for tenant in tenants])
        self.adjustments: dict[int, list[Adjustment]] = defaultdict(list)
        for row in Adjustment.objects.filter(tenant__in=tenants, line=None).order_by("id"):
            self.adjustments[row.tenant_id].append(row)
        orders = Contract.objects.filter(tenant__in=tenants).exclude(purchase_order="")
        self.orders = {(row.tenant_id, row.reference): row.purchase_order for row in orders}
        self.made: list[tuple[Invoice, Sequence[Item]]] = []

    def adjusted_currencies(self, tenant: Tenant) -> set[str]:
        return {row.currency for row in self.adjustments[tenant.pk]}

    def _amount(
        self,
        kind: Kind,
        currency: str,
        description: str,
        amount: Decimal,
        *,
        adjustment: int | None = None,
        prepayment: int | None = None,
    ) -> Item:
        return Item(
            kind=kind,
            month=self.month,
            period=self.period,
            currency=currency,
            description=description,
            amount=amount,
            adjustment=adjustment,
            prepayment=prepayment,
        )

    def add(
        self, tenant: Tenant, currency: str, rated: Sequence[Item], basis: str, doubts: Sequence[str]
    ) -> None:
        items = in_order(rated, self.month)
        items += [
            self._amount(Kind.ADJUSTMENT, currency, row.description, row.amount, adjustment=row.pk)
            for row in self.adjustments[tenant.pk]
            if row.currency == currency
        ]
        pots = self.pots[tenant.pk, currency]
        names = {row.pk: f"Prepaid credit: {row.reference}" for row in pots}
        costs = [
            (period_of(month, settings.BILLING_ZONE), _sum(item for item in items if item.month == month))
            for month in sorted({item.month for item in items})
        ]
        items += [
            self._amount(Kind.PREPAID, currency, names[pot.id], pot.used - after.used, prepayment=pot.id)
            for pot, after in sorted(
                zip(pots.values(), spend(pots.values(), netted(costs)), strict=True),
                key=lambda pair: (pair[0].term.end, pair[0].id),
            )
            if pot.used != after.used
        ]
        buyer, subtotal = self.buyers[tenant.pk], _sum(items)
        tax = percent_of(subtotal, buyer.tax_percent, currency)
        unpriced = sorted({item.description for item in items if item.unpriced and not item.reversal})
        orders = {self.orders.get((tenant.pk, item.contract), "") for item in items}
        invoice = Invoice(
            tenant=tenant,
            month=self.month,
            starts=self.period.start,
            ends=self.period.end,
            currency=currency,
            subtotal=subtotal,
            tax_percent=buyer.tax_percent,
            tax=tax,
            total=subtotal + tax,
            seller=self.seller,
            buyer=buyer_block(buyer),
            purchase_order=", ".join(sorted(orders - {""})),
            through=self.through,
            basis=basis,
            warnings=[
                *doubts,
                *([f"No contract has a price for: {'; '.join(unpriced)}."] if unpriced else []),
            ],
        )
        self.made.append((invoice, items))

    def save(self) -> list[Invoice]:
        invoices = Invoice.objects.bulk_create(invoice for invoice, _ in self.made)
        store_lines(self.made)
        return invoices
