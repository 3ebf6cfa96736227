"""An invoice's lines in words, alike on paper and on the screen."""

from datetime import time, timedelta
from decimal import Decimal

from django.conf import settings

from billing.models import Invoice, Line
from billing.rating.money import minor_places
from billing.rating.periods import Period, period_of


def figure(value: Decimal, least_places: int = 0) -> str:
    """With every place that it has."""
    exponent = value.normalize().as_tuple().exponent
    return f"{value:,.{max(least_places, -int(exponent))}f}"


def unit_price(line: Line, currency: str) -> str:
    return figure(line.unit_price, minor_places(currency)) if line.unit and not line.unpriced else ""


def stretch(line: Line) -> str:
    """Nothing for a whole month."""
    zone = settings.BILLING_ZONE
    if Period(line.starts, line.ends) == period_of(line.month, zone):
        return ""
    first, last = line.starts.astimezone(zone), line.ends.astimezone(zone)
    if first.time() == last.time() == time():
        last -= timedelta(days=1)
        return f"{first.day} {first:%b} to {last.day} {last:%b}"
    return f"{first.day} {first:%b %H:%M} to {last.day} {last:%b %H:%M}"


def remark(line: Line, invoice: Invoice) -> str:
    """What sets it apart from a line with the same description."""
    change = ""
    if line.month != invoice.month:
        what = "Taken back" if line.reversal else "Recorded late" if line.after and line.use else "Correction"
        change = f"{what} for {line.month:%B %Y}"
    parts = [
        change,
        line.project and f"project {line.project}",
        stretch(line),
        line.contract,
        "no price" * line.unpriced,
    ]
    return " \N{MIDDLE DOT} ".join(filter(None, parts))
