"""Quantities and times, as the portal writes them."""

from datetime import datetime, timedelta
from decimal import ROUND_DOWN, Decimal
from fractions import Fraction

from django import template
from django.utils import timezone
from django.utils.formats import date_format, get_format
from django.utils.html import format_html
from django.utils.translation import gettext, gettext_noop

from billing.rating.money import spelled
from scheduling.holding import AT_WORK
from scheduling.models import Attempt, Workload

register = template.Library()

UNITS = (
    (86400, gettext_noop("%(count)d d")),
    (3600, gettext_noop("%(count)d h")),
    (60, gettext_noop("%(count)d min")),
    (1, gettext_noop("%(count)d s")),
)
LARGE = ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k"))
NOTHING = "\N{EN DASH}"


def _local(number: str) -> str:
    """With the marks of the reader's language. In many, "1,000" is one."""
    return number.translate(
        {ord(","): get_format("THOUSAND_SEPARATOR"), ord("."): get_format("DECIMAL_SEPARATOR")}
    )


@register.filter
def hours(seconds: Decimal | int) -> str:
    value = Decimal(seconds or 0) / 3600
    if 0 < value < Decimal("0.01"):
        return _local("<0.01")
    return _local(f"{value:,.{2 if 0 < value < 10 else 1 if 0 < value < 1000 else 0}f}")


@register.filter
def exact(quantity: Decimal) -> str:
    return _local(f"{Decimal(quantity).normalize():,f}")


@register.filter
def amount(quantity: Decimal) -> str:
    """Rounded down, so that a quota doesn't look used up before it is."""
    if 0 < quantity < Decimal("0.01"):
        return _local("<0.01")
    return exact(quantity.quantize(Decimal("0.01" if quantity < 10 else "0.1"), ROUND_DOWN))


@register.filter
def short(count: Decimal | int) -> str:
    """Such as "1.25M", rounded down. Under 10,000 it is written out."""
    for size, letter in LARGE:
        if count >= max(size, 10_000):
            part = Decimal(count) / size
            return exact(part.quantize(Decimal(10) ** min(0, part.adjusted() - 2), ROUND_DOWN)) + letter
    return amount(Decimal(count))


@register.filter
def price(amount: Decimal | None) -> str:
    if amount is None:
        return NOTHING
    return _local(f"{amount:,.2f}") if amount == round(amount, 2) else exact(amount)


@register.filter
def money(amount: Decimal | Fraction, currency: str) -> str:
    return _local(spelled(amount, currency))


@register.filter
def span(amount: int, unit_seconds: int = 1) -> str:
    """Such as "1 d 12 h"."""
    left, parts = amount * unit_seconds, []
    for size, unit in UNITS:
        count, left = divmod(left, size)
        if count:
            parts.append(gettext(unit) % {"count": count})
    return " ".join(parts) or gettext("None")


@register.filter
def duration(seconds: float) -> str:
    """Such as "42 ms", "3.5 s" or "2 min 10 s"."""
    if round(seconds, 3) < 1:
        return gettext("%(count)d ms") % {"count": round(1000 * seconds)}
    if round(seconds, 1) < 60:
        return gettext("%(seconds)s s") % {"seconds": _local(f"{seconds:.1f}")}
    return span(round(seconds))


def _seconds_between(start: datetime, end: datetime) -> int:
    return max(0, int((end - start).total_seconds()))


def _as_clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


@register.filter
def ticking(since: datetime) -> str:
    """A clock that portal.js keeps going."""
    seconds = _seconds_between(since, timezone.now())
    return format_html('<span data-seconds="{}">{}</span>', seconds, _as_clock(seconds))


@register.filter
def elapsed(run: Workload | Attempt) -> str:
    """As Slurm writes it."""
    if run.started_at is None:
        return NOTHING
    if run.state in AT_WORK:
        return ticking(run.started_at)
    return _as_clock(_seconds_between(run.started_at, run.ended_at or timezone.now()))


def _zoned(moment: datetime, layout: str) -> str:
    """In the viewer's zone, which it names. Some zones have only an offset for a name."""
    local = timezone.localtime(moment)
    zone = local.tzname() or ""
    return f"{date_format(local, layout)} {zone if zone.isalpha() else f'UTC{zone}'}"


@register.filter
def stamp(moment: datetime | None) -> str:
    # Translators: a date format of Django's.
    return _zoned(moment, gettext("j M Y, H:i:s")) if moment else NOTHING


@register.filter
def clock(moment: datetime) -> str:
    return _zoned(moment, "H:i")


@register.filter
def when(moment: datetime) -> str:
    """To the minute, with the year only if it is another."""
    this_year = timezone.localdate(moment).year == timezone.localdate().year
    return _zoned(moment, gettext("j M, H:i") if this_year else gettext("j M Y, H:i"))


@register.filter
def waits(workload: Workload) -> bool:
    return workload.state in (Workload.State.QUEUED, Workload.State.UNKNOWN)


@register.filter
def expected_start(workload: Workload) -> str:
    """Empty unless it waits. The estimate lets all running work take its whole time limit."""
    starts, now = workload.estimated_start, timezone.now()
    if starts is None or not waits(workload):
        return ""
    if starts < now + timedelta(minutes=1):
        return gettext("any moment now")
    today = timezone.localdate(starts) == timezone.localdate(now)
    return gettext("by about %(time)s") % {"time": clock(starts) if today else when(starts)}


@register.filter
def ago(moment: datetime | None) -> str:
    if moment is None:
        return NOTHING
    seconds = int((timezone.now() - moment).total_seconds())
    past = next(
        (gettext(unit) % {"count": seconds // size} for size, unit in UNITS[:-1] if seconds >= size), ""
    )
    words = gettext("%(time)s ago") % {"time": past} if past else gettext("Just now")
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), stamp(moment), words)
