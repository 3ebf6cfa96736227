"""Sharing a tenant's charges among those who ran them up."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from django.conf import settings
from django.db.models import Min

from billing.rating.charges import Charge, Metered, Use
from billing.rating.money import QUANTITY_PLACES, minor_places, rounded
from billing.rating.periods import Period, month_of, period_of
from billing.rating.rate import rate, windows
from billing.rating.terms import Agreement
from billing.reading.agreements import agreements_of
from billing.reading.charges import gpus_in
from billing.reading.sums import summed_by
from tenants.ledger import within
from tenants.models import Tenant, UsageRow

Who = tuple[str, ...]  # the values of some of the ledger's columns
FEW_WINDOWS = 6


class Shares:
    """A tenant's use in some windows, by the columns in `by`."""

    def __init__(
        self, tenant: Tenant, stretches: Sequence[Period], by: Sequence[str], through: int | None = None
    ) -> None:
        if len(stretches) > FEW_WINDOWS:  # each row is tried against each, so leave out the years before any
            rows = within(UsageRow.objects.filter(tenant=tenant), stretches[0].start, stretches[-1].end)
            first = rows.aggregate(first=Min("start"))["first"]
            stretches = [window for window in stretches if first and window.end > first]
        self.used: dict[Use, dict[Period, dict[Who, Fraction]]] = defaultdict(lambda: defaultdict(dict))
        for (_, who), usage in summed_by({tenant.pk: stretches}, by, through).items():
            for use, window, quantity in usage:
                self.used[use][window][who] = quantity

    def of(self, use: Use, period: Period) -> dict[Who, Fraction]:
        """The period begins and ends where windows do."""
        sums: dict[Who, Fraction] = defaultdict(Fraction)
        for window, theirs in self.used.get(use, {}).items():
            if window.start in period:
                for who, quantity in theirs.items():
                    sums[who] += quantity
        return sums

    def together(self) -> list[Metered]:
        return [
            Metered(use, window, sum(theirs.values(), Fraction(0)))
            for use, by_window in self.used.items()
            for window, theirs in by_window.items()
        ]


class Pricing:
    """The part of a period that a tenant can owe for: from its first contract, and never beyond now."""

    def __init__(self, tenant: Tenant, period: Period, now: datetime) -> None:
        self.agreements: Sequence[Agreement] = [] if tenant.house else agreements_of([tenant])[tenant.pk]
        begins = min((v.term.start for a in self.agreements for v in a.versions), default=now)
        self.asked = Period(period.start, min(period.end, now))
        self.period = self.asked.overlap(Period(begins, now))
        self.windows = windows(self.period, self.agreements, settings.BILLING_ZONE) if self.period else []

    def charges(self, shares: Shares) -> list[Charge]:
        if self.period is None:
            return []
        usage = shares.together()
        gpus = gpus_in([self.agreements], [usage])
        return rate(self.period, self.agreements, usage, gpus, settings.BILLING_ZONE)

    def covers_month_of(self, moment: datetime) -> bool:
        month = period_of(month_of(moment, settings.BILLING_ZONE), settings.BILLING_ZONE)
        return self.asked.start <= month.start and month.end <= self.asked.end

    def cost(self, charge: Charge) -> Decimal:
        """A whole month's is rounded as its invoice is. A part's is finer, so that days add up."""
        whole = self.covers_month_of(charge.period.start)
        return rounded(charge.amount, minor_places(charge.currency) if whole else QUANTITY_PLACES)


def apportioned(total: Decimal, weights: Mapping[Who, Fraction]) -> dict[Who, Decimal]:
    """Parts with as many places as the total, which sum to it. The largest remainders get what is left."""
    places = max(0, -int(total.as_tuple().exponent))
    units, whole = int(total.scaleb(places)), sum(weights.values())
    exact = {who: divmod(units * weight / whole, 1) for who, weight in weights.items()}
    left = units - sum(floor for floor, _ in exact.values())
    favoured = set(sorted(exact, key=lambda who: (-exact[who][1], who))[:left])
    return {who: Decimal(floor + (who in favoured)).scaleb(-places) for who, (floor, _) in exact.items()}
