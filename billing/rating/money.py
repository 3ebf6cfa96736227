"""Rounding to a currency's own minor unit. Rating is exact, and this is the only place that rounds."""

from decimal import Decimal
from fractions import Fraction
from functools import cache

from babel.numbers import get_currency_precision

QUANTITY_PLACES = 6
# Babel has the places that shops use, which for these are fewer than ISO 4217's.
_HUNDREDTHS = "AFN ALL COP HUF IDR IRR KPW LAK LBP MGA MMK PKR RSD SLL SOS SYP YER"
_ISO_PLACES = {"IQD": 3} | dict.fromkeys(_HUNDREDTHS.split(), 2)


@cache
def minor_places(currency: str) -> int:
    return _ISO_PLACES.get(currency) or get_currency_precision(currency)


def rounded(value: Fraction | Decimal, places: int = QUANTITY_PLACES) -> Decimal:
    """Halves go away from zero, so a charge and its reversal cancel."""
    over, under = value.as_integer_ratio()
    units = (2 * abs(over) * 10**places + under) // (2 * under)
    return Decimal(f"{-units if over < 0 else units}e-{places}")


def in_currency(value: Fraction | Decimal, currency: str) -> Decimal:
    return rounded(value, minor_places(currency))


def percent_of(amount: Decimal, percent: Decimal, currency: str) -> Decimal:
    return in_currency(Fraction(amount) * Fraction(percent) / 100, currency)


def spelled(amount: Fraction | Decimal, currency: str) -> str:
    """Such as "1,234.50 EUR"."""
    return f"{in_currency(amount, currency):,f} {currency}"
