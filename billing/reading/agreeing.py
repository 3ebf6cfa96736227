"""What a draft's reviewer should know before the figures are trusted."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from django.db.models import QuerySet, Sum

from billing.rating.charges import Metered
from billing.rating.periods import Period
from billing.reading.doubts import doubts_about_jobs
from inference.models import Call, Spending

TOKENS = ("input_tokens", "output_tokens")


def _gateways_counts(period: Period) -> dict[int, list[int]]:
    rows: QuerySet[Call] | QuerySet[Spending]
    if period.start.minute or period.end.minute:
        rows = Call.objects.filter(started_at__gte=period.start, started_at__lt=period.end)
    else:
        rows = Spending.objects.filter(hour__gte=period.start, hour__lt=period.end)
    sums = rows.order_by().values_list("project__tenant").annotate(Sum("input_tokens"), Sum("output_tokens"))
    return {tenant: counts for tenant, *counts in sums}


def disagreements(period: Period, usage: Mapping[int, Sequence[Metered]]) -> dict[int, list[str]]:
    """By tenant: where its usage isn't known to be what Slurm's accounting and the gateway say."""
    doubts, counted = defaultdict(list, doubts_about_jobs(period)), _gateways_counts(period)
    found = {}
    for tenant, rows in usage.items():
        ledger: Counter[str] = Counter()
        for row in rows:
            ledger[row.use.meter] += int(row.quantity)
        found[tenant] = [*doubts[None], *doubts[tenant]]
        for meter, count in zip(TOKENS, counted.get(tenant, (0, 0)), strict=True):
            if count != ledger[meter]:
                words = meter.replace("_", " ")
                found[tenant].append(
                    f"The gateway counted {count:,} {words}, and the ledger has {ledger[meter]:,}."
                )
    return found
