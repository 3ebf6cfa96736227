"""Celery's doors. A message names a row and carries no authority."""

from billing.tasks import exports, history, levels, spending

__all__ = ["exports", "history", "levels", "spending"]
