"""The staff's pages for money."""

from billing.admin import allowances, exports, history, invoices, levels, parties, reports

__all__ = ["allowances", "exports", "history", "invoices", "levels", "parties", "reports"]
