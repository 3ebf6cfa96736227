"""The service levels that a month missed."""

from collections.abc import Collection
from datetime import date

from billing.rating.credits import Breach


def breaches_in(month: date, tenants: Collection[int]) -> dict[int, list[Breach]]:
    """By tenant."""
    return {}
