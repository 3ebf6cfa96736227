from datetime import date
from decimal import Decimal
from operator import attrgetter
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from billing.rating.money import in_currency
from billing.rating.periods import read_month


@extend_schema_field({"type": "string", "pattern": "^[2-8][0-9]{3}-(0[1-9]|1[0-2])$", "example": "2026-03"})
class Month(serializers.Field[date, str, str, Any]):
    def to_representation(self, month: Any) -> str:
        return f"{month:%Y-%m}"

    def to_internal_value(self, data: Any) -> date:
        try:
            return read_month(str(data))
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


@extend_schema_field(OpenApiTypes.STR)
class Money(serializers.Field[Decimal, str, str, Any]):
    """As text, with as many places as the row's currency has."""

    def __init__(self, currency: str = "currency", **options: Any) -> None:
        super().__init__(read_only=True, **options)
        self.currency = currency

    def get_attribute(self, row: Any) -> Any:
        return super().get_attribute(row), attrgetter(self.currency)(row)

    def to_representation(self, priced: Any) -> str:
        return f"{in_currency(*priced):f}"


def amount(help_text: str = "", **options: Any) -> serializers.DecimalField:
    return serializers.DecimalField(20, 4, help_text=help_text, **options)
