"""Contracts with prices, rows in the ledger, and months closed."""

import secrets
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from billing.actions.closing import close_month
from billing.actions.invoices import issue_invoice, review_invoice
from scheduling.actions.contracts import amend_contract
from tenants.actions.contracts import OtherRate, Rate, terms_of
from tenants.models import UsageRow

JANUARY, FEBRUARY, MARCH = (date(2024, month, 1) for month in (1, 2, 3))
PRICES = {
    "prices": (
        Rate("default", "guaranteed", Decimal(2)),
        Rate("default", "flexible", Decimal(3)),
        Rate("default", "reclaimable", Decimal(1)),
    ),
    "other_prices": (
        OtherRate("input_tokens", "default", Decimal("0.5")),
        OtherRate("output_tokens", "default", Decimal(2)),
    ),
}


def at(month, day, hour=0):
    return datetime(2024, month, day, hour, tzinfo=UTC)


def used(customer, start, hours=1, gpus=1, **fields):
    name = secrets.token_hex(4)
    row = {
        "key": name,
        "source": f"slurm:hq:{name}",
        "project": "main",
        "meter": "gpu_seconds",
        "cluster": "hq",
    }
    row |= {"tier": "flexible", "gpu_model": "h100", "quantity": Decimal(str(hours)) * 3600 * gpus}
    return UsageRow.objects.create(
        tenant=customer.tenant, start=start, end=start + timedelta(hours=hours), **row | fields
    )


def amend(world, customer, **changes):
    customer.contract.refresh_from_db()
    amend_contract(world.staff, customer.contract, replace(terms_of(customer.contract), **changes))


def issue(world, invoice):
    review_invoice(world.staff, invoice)
    issue_invoice(world.staff, invoice)
    return invoice


def invoice_for(world, customer, month):
    (draft,) = close_month(world.staff, month, customer.tenant).drafts
    return issue(world, draft)
