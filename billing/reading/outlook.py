"""The month so far, and where it is heading."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

from django.conf import settings

from billing.rating.charges import Charge, Metered, Use
from billing.rating.money import in_currency, rounded
from billing.rating.periods import Period, midnight, month_of, period_of
from billing.rating.rate import rate, windows
from billing.reading.agreements import agreements_of
from billing.reading.charges import gpus_in
from billing.reading.sums import summed
from scheduling.models import Reservation
from scheduling.models.reservations import unfinished
from tenants.models import Meter, Tenant

RECENT = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Day:
    day: date
    spent: Fraction
    expected: Fraction  # on top of that


@dataclass(frozen=True, slots=True)
class Subtotal:
    description: str
    project: str
    unit: str
    currency: str
    quantity: Decimal
    amount: Decimal


@dataclass(frozen=True, slots=True)
class Outlook:
    """In one currency, before tax and credits."""

    month: date
    currency: str
    charges: Sequence[Charge]  # so far, a day at a time
    days: Sequence[Day]

    @property
    def so_far(self) -> Fraction:
        return sum((day.spent for day in self.days), Fraction(0))

    @property
    def forecast(self) -> Fraction:
        return self.so_far + sum(day.expected for day in self.days)

    @property
    def subtotals(self) -> list[Subtotal]:
        """The dearest first."""
        alike = defaultdict(list)
        for charge in self.charges:
            alike[charge.description, charge.project, charge.unit].append(charge)
        found = (
            Subtotal(
                *key,
                self.currency,
                rounded(sum((charge.quantity for charge in charges), Fraction(0))),
                in_currency(sum((charge.amount for charge in charges), Fraction(0)), self.currency),
            )
            for key, charges in alike.items()
        )
        return sorted(found, key=lambda row: (-row.amount, row.description, row.project))


def _expected(tenant: Tenant, usage: Sequence[Metered], recent: Period, rest: Period) -> Iterator[Metered]:
    """Use goes on as in the last week. Reservations are known, so they aren't guessed."""
    lately: dict[Use, Fraction] = defaultdict(Fraction)
    for use, period, quantity in usage:
        if period.start in recent and use.meter != Meter.BOOKED_GPU_SECONDS:
            lately[use] += quantity
    yield from (
        Metered(use, rest, quantity * rest.seconds / recent.seconds) for use, quantity in lately.items()
    )
    for row in Reservation.objects.filter(unfinished(rest.start), project__tenant=tenant).select_related(
        "project"
    ):
        if ahead := rest.overlap(Period(row.starts, row.ends)):
            use = Use(Meter.BOOKED_GPU_SECONDS, row.project.slug, gpu_model=row.gpu_model, booked=True)
            yield Metered(use, ahead, row.gpus * ahead.seconds)


def outlooks(tenant: Tenant, now: datetime) -> list[Outlook]:
    """One for each currency that it has a contract or a charge in this month."""
    zone, agreements = settings.BILLING_ZONE, agreements_of([tenant])[tenant.pk]
    month, recent = month_of(now, zone), Period(now - RECENT, now)
    period = period_of(month, zone)
    dates = [day for n in range(31) if (day := month + timedelta(days=n)).month == month.month]
    cuts = [now, recent.start, *(midnight(day, zone) for day in dates)]
    past = Period(min(period.start, recent.start), now)
    stretches = [part for window in windows(past, agreements, zone) for part in window.cut_at(cuts)]
    usage = summed({tenant.pk: stretches})[tenant.pk]
    expected = list(_expected(tenant, usage, recent, Period(now, period.end)))
    gpus = gpus_in([agreements], [usage, expected])

    so_far: dict[str, list[Charge]] = {a.currency_at(now): [] for a in agreements if now in a.term_at(now)}
    sums: dict[tuple[str, date, bool], Fraction] = defaultdict(Fraction)
    for part in period.cut_at(cuts):
        over = part.start < now
        rows = [row for row in usage if row.period.start in part] if over else expected
        for charge in rate(part, agreements, rows, gpus, zone):
            so_far.setdefault(charge.currency, []).extend([charge] * over)
            sums[charge.currency, part.start.astimezone(zone).date(), over] += charge.amount
    return [
        Outlook(
            month,
            currency,
            charges,
            [Day(d, sums[currency, d, True], sums[currency, d, False]) for d in dates],
        )
        for currency, charges in sorted(so_far.items())
        if not tenant.house
    ]
