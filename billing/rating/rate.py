"""Rating: one tenant's charges for a period."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from fractions import Fraction

from billing.rating.charges import Charge, Metered, Use
from billing.rating.periods import Period, midnight, month_of, months_in, period_of
from billing.rating.tariff import Tariff
from billing.rating.terms import Agreement, Gpu


def windows(period: Period, agreements: Iterable[Agreement], zone: tzinfo) -> list[Period]:
    """Within each, nothing that rating depends on changes. So usage may be summed by window first."""
    changes = [moment for agreement in agreements for moment in agreement.changes()]
    return period.cut_at([*changes, *(midnight(month, zone) for month in months_in(period, zone))])


def spread(usage: Iterable[Metered], stretches: Sequence[Period]) -> list[dict[Use, Fraction]]:
    """What falls in each of some adjoining periods."""
    starts = [stretch.start for stretch in stretches]
    sums: list[dict[Use, Fraction]] = [defaultdict(Fraction) for _ in stretches]
    for use, period, quantity in usage:
        first = max(0, bisect_right(starts, period.start) - 1)
        if period.start in stretches[first] and period.end <= stretches[first].end:
            sums[first][use] += quantity
            continue
        for index in range(first, bisect_right(starts, period.end)):
            if part := stretches[index].overlap(period):
                sums[index][use] += quantity * part.seconds / period.seconds
    return sums


def _sameness(charge: Charge) -> tuple[object, ...]:
    return (
        *(charge.kind, charge.contract, charge.currency, charge.subject, charge.description),
        *(charge.use, charge.unit_price, charge.unpriced),
    )


def _joined(by_window: Iterable[tuple[datetime, Iterable[Charge]]]) -> Iterator[Charge]:
    """Charges that differ only in their time are one, while they follow on within a month."""
    latest: dict[tuple[object, ...], Charge] = {}
    for month_starts, charges in by_window:
        for charge in charges:
            key = (month_starts, *_sameness(charge))
            before = latest.get(key)
            if before and before.period.end == charge.period.start:
                charge = replace(
                    before,
                    period=Period(before.period.start, charge.period.end),
                    quantity=before.quantity + charge.quantity,
                    metered=before.metered + charge.metered,
                )
            elif before:
                yield before
            latest[key] = charge
    yield from latest.values()


def rate(
    period: Period,
    agreements: Sequence[Agreement],
    usage: Iterable[Metered],
    gpus: Mapping[str, Gpu],
    zone: tzinfo,
) -> list[Charge]:
    """Exact, and so additive: the charges of two adjoining periods sum to those of both."""
    stretches = windows(period, agreements, zone)
    sums = spread(usage, stretches)
    # Each is rated in every window, used there or not, so that a line's dates depend on the terms alone.
    uses = sorted({use for used in sums for use in used})
    by_window = []
    for window, used in zip(stretches, sums, strict=True):
        month = period_of(month_of(window.start, zone), zone)
        tariff = Tariff(window, month, agreements, gpus)
        metered = (tariff.charge(use, used.get(use, Fraction(0))) for use in uses)
        by_window.append((month.start, [*tariff.standing_charges(), *filter(None, metered)]))
    return [charge for charge in _joined(by_window) if charge.quantity]
