from decimal import Decimal
from typing import Any

from django.db import models


def money(help_text: str = "", **options: Any) -> "models.DecimalField[Decimal, Decimal]":
    """No currency has more than four places."""
    return models.DecimalField(max_digits=28, decimal_places=4, help_text=help_text, **options)
