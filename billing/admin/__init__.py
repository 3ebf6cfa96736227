"""The staff's pages for money."""

from billing.admin import exports, history, levels, reports

__all__ = ["exports", "history", "levels", "reports"]
