"""Rating the ledger as it stands."""

from collections.abc import Iterable, Mapping, Sequence

from django.conf import settings

from billing.rating.charges import Charge, Metered
from billing.rating.periods import Period
from billing.rating.rate import rate, windows
from billing.rating.terms import Agreement, Gpu
from billing.reading.agreements import agreements_of, gpus_named
from billing.reading.sums import summed
from tenants.models import Tenant


def gpus_in(agreements: Iterable[Sequence[Agreement]], usage: Iterable[Sequence[Metered]]) -> dict[str, Gpu]:
    reserved = {model for theirs in agreements for a in theirs for v in a.versions for model in v.reserved}
    return gpus_named(reserved | {row.use.gpu_model for theirs in usage for row in theirs})


def rated(
    periods: Mapping[int, Period], agreements: Mapping[int, Sequence[Agreement]], through: int | None = None
) -> dict[int, list[Charge]]:
    """By tenant, each over a period of its own."""
    zone = settings.BILLING_ZONE
    usage = summed({t: windows(period, agreements[t], zone) for t, period in periods.items()}, through)
    gpus = gpus_in(agreements.values(), usage.values())
    return {t: rate(period, agreements[t], usage[t], gpus, zone) for t, period in periods.items()}


def charges_between(tenants: Iterable[Tenant], period: Period) -> dict[int, list[Charge]]:
    """By tenant. The operator's own has none: the shared models' GPUs are its cost."""
    agreements = agreements_of(tenant for tenant in tenants if not tenant.house)
    return rated(dict.fromkeys(agreements, period), agreements)
