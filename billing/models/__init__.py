from billing.models import exports, history, levels, reports
from billing.models.allowances import Grant, Prepayment, SpendingCap
from billing.models.invoices import Adjustment, Invoice, InvoicePdf, Line, Series
from billing.models.marks import HoldingMark
from billing.models.parties import Buyer, Seller

__all__ = [
    "Adjustment",
    "Buyer",
    "Grant",
    "HoldingMark",
    "Invoice",
    "InvoicePdf",
    "Line",
    "Prepayment",
    "Seller",
    "Series",
    "SpendingCap",
    "exports",
    "history",
    "levels",
    "reports",
]
