"""Celery's doors. A message names a row and carries no authority."""

from billing.tasks import exports, history, levels

__all__ = ["exports", "history", "levels"]
