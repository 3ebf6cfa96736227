"""Costs in the columns of the FinOps Open Cost and Usage Specification, version 1.2."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from billing.exports.costs import Cost, costs_of
from billing.exports.formats import Cell, Row
from billing.exports.selection import Selection
from billing.rating.charges import Kind, Unit
from billing.reading.parties import buyer_block, buyers_of, seller, seller_block
from tenants.models import Tenant

# From 1.3, ServiceProviderName and HostProviderName take the place of ProviderName and PublisherName.
OPERATOR = ("InvoiceIssuerName", "ProviderName", "PublisherName", "ServiceProviderName", "HostProviderName")
# Prices are in the currency that is billed, so the PricingCurrency columns repeat the others.
COSTS = ("BilledCost", "EffectiveCost", "ContractedCost", "ListCost", "PricingCurrencyEffectiveCost")
PRICES = (
    *("ContractedUnitPrice", "ListUnitPrice"),
    *("PricingCurrencyContractedUnitPrice", "PricingCurrencyListUnitPrice"),
)
NUMBERS = (*COSTS, *PRICES, "PricingQuantity", "ConsumedQuantity")
TIMES = ("BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd")
COLUMNS = (
    *("BillingAccountId", "BillingAccountName", "SubAccountId", "SubAccountName", "InvoiceId", *TIMES),
    *("ChargeCategory", "ChargeClass", "ChargeFrequency", "ChargeDescription", "BillingCurrency", *NUMBERS),
    *("PricingUnit", "ConsumedUnit", "PricingCurrency"),
    "CommitmentDiscountStatus",  # always empty, but the rules for ConsumedQuantity read it
    *("ServiceName", "ServiceCategory", "ServiceSubcategory"),
    *("SkuId", "SkuMeter", "SkuPriceId", "SkuPriceDetails", *OPERATOR),
    *("x_Contract", "x_Kind", "x_Model", "x_Unpriced"),
)
UNITS = {
    Unit.GPU_HOUR.value: "GPU-Hours",
    Unit.CPU_HOUR.value: "CPU-Hours",
    Unit.MILLION_TOKENS.value: "1000000 Tokens",
    Unit.GB_MONTH.value: "GB-Months",
    Unit.MONTH.value: "Months",
}
# A charge's category and frequency. Reserved GPUs and fees are paid afterwards, for the time that has passed,
# so they are usage and not purchases.
CATEGORIES = {
    None: ("Tax", "One-Time"),
    Kind.RESERVED: ("Usage", "Recurring"),
    Kind.FEE: ("Usage", "Recurring"),
    Kind.REFUND: ("Credit", "One-Time"),
    Kind.SERVICE_CREDIT: ("Credit", "One-Time"),
    Kind.PREPAID: ("Credit", "One-Time"),
    Kind.ADJUSTMENT: ("Adjustment", "One-Time"),
}


class Service(NamedTuple):
    name: str
    category: str
    subcategory: str


SERVICES = {
    Unit.GPU_HOUR.value: Service("GPU compute", "Compute", "Other (Compute)"),
    Unit.CPU_HOUR.value: Service("CPU compute", "Compute", "Other (Compute)"),
    Unit.MILLION_TOKENS.value: Service("Inference", "AI and Machine Learning", "Generative AI"),
    Unit.GB_MONTH.value: Service("Storage", "Storage", "File Storage"),
    Unit.MONTH.value: Service("Managed service", "Other", "Other (Other)"),
    "": Service("Billing", "Other", "Other (Other)"),
}


def focus_columns(selection: Selection) -> list[str]:
    return [*COLUMNS, *(f"x_{name.title()}" for name in selection.split_by)]


def _number(value: Decimal) -> Decimal:
    """With a point, or a reader that guesses types takes the column for integers."""
    return Decimal(f"{value.normalize():f}") + Decimal("0.0")


def _priced(cost: Cost) -> dict[str, Cell]:
    """There is no public price list, so the list price is the contract's."""
    sku = f"{cost.kind}:{cost.subject}".rstrip(":")
    price, quantity = _number(cost.unit_price), _number(cost.quantity)
    return {
        **dict.fromkeys(PRICES, price),
        **dict.fromkeys(("ContractedCost", "ListCost"), _number(price * quantity)),
        **dict.fromkeys(("PricingQuantity", "ConsumedQuantity"), quantity),
        **dict.fromkeys(("PricingUnit", "ConsumedUnit", "SkuMeter"), UNITS[cost.unit]),
        "SkuId": sku,
        "SkuPriceId": f"{sku}:{cost.currency}:{price:f}",
    }


def _row(tenant: Tenant, cost: Cost) -> dict[str, Cell]:
    category, frequency = CATEGORIES.get(cost.kind, ("Usage", "Usage-Based"))
    service = SERVICES[cost.unit]
    return {
        "BillingAccountId": tenant.slug,
        "SubAccountId": f"{tenant.slug}/{cost.project}" if cost.project else None,
        "SubAccountName": cost.project or None,
        "InvoiceId": cost.invoice.number if cost.invoice else None,
        "BillingPeriodStart": cost.billing_period.start,
        "BillingPeriodEnd": cost.billing_period.end,
        # FOCUS has whole seconds.
        "ChargePeriodStart": cost.period.start.replace(microsecond=0),
        "ChargePeriodEnd": (cost.period.end + timedelta(microseconds=999_999)).replace(microsecond=0),
        "ChargeCategory": category,
        "ChargeClass": "Correction" if cost.correction else None,
        "ChargeFrequency": frequency,
        "ChargeDescription": cost.description,
        **dict.fromkeys(("BillingCurrency", "PricingCurrency"), cost.currency),
        **dict.fromkeys(COSTS, cost.amount + Decimal("0.0")),
        **(_priced(cost) if category == "Usage" else {}),
        "ServiceName": service.name,
        "ServiceCategory": service.category,
        "ServiceSubcategory": service.subcategory,
        "x_Contract": cost.contract or None,
        "x_Kind": cost.kind.value if cost.kind else "tax",
        "x_Model": None if cost.kind == Kind.FEE else cost.subject or None,
        "x_Unpriced": "true" if cost.unpriced else "false",
    }


def focus_rows(tenant: Tenant, selection: Selection, now: datetime) -> Iterator[Row]:
    present = seller_block(seller()), buyer_block(buyers_of([tenant])[tenant.pk])
    for cost in costs_of(tenant, selection, now):
        who = dict(zip(selection.split_by, cost.who, strict=False))
        if selection.keeps(cost.project, who.get("institution", "")):
            sells, buys = (cost.invoice.seller, cost.invoice.buyer) if cost.invoice else present
            yield {
                **_row(tenant, cost),
                **dict.fromkeys(OPERATOR, sells["name"]),
                "BillingAccountName": buys["name"],
                **{f"x_{name.title()}": value or None for name, value in who.items()},
            }
