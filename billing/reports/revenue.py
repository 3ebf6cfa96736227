"""What the fleet earned: rated charges, before credits and tax."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction

from django.conf import settings
from django.db.models import OuterRef, Subquery

from billing.rating.charges import Charge, Kind, Metered, Unit
from billing.rating.money import in_currency
from billing.rating.periods import Period
from billing.rating.rate import rate, windows
from billing.reading.agreements import agreements_of
from billing.reading.charges import gpus_in
from billing.reading.sums import summed_by
from billing.reports.capacity import Held, committed
from billing.reports.scope import Scope
from inference.models import Replica
from tenants.ledger import totals_between
from tenants.models import Meter, Tenant, UsageRow

SOURCES = ("reserved", "reservation", "flexible", "reclaimable", "endpoint")
TOKENS = (Kind.INPUT_TOKENS, Kind.OUTPUT_TOKENS)


@dataclass(frozen=True, slots=True)
class Revenue:
    currency: str
    gpu_model: str
    by_source: dict[str, Decimal]

    @property
    def total(self) -> Decimal:
        return sum(self.by_source.values(), Decimal(0))


@dataclass(frozen=True, slots=True)
class Spare:
    """Reclaimable use of one GPU model, or one shared model."""

    name: str
    gpu_hours: Fraction
    earned: dict[str, Decimal]  # by currency
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def per_gpu_hour(self) -> dict[str, Decimal]:
        hours = self.gpu_hours
        return {c: in_currency(Fraction(amount) / hours, c) for c, amount in self.earned.items() if hours}


def _part_on(cluster: str, charge: Charge, commitments: Sequence[Held]) -> Fraction:
    """Of a contract's reserved GPUs, the part that was pinned to the cluster."""
    by_cluster: dict[str, Fraction] = defaultdict(Fraction)
    for name, model, gpus, starts, ends in commitments:
        if model == charge.subject and (shared := charge.period.overlap(Period(starts, ends))):
            by_cluster[name] += gpus * shared.seconds
    return by_cluster[cluster] / (sum(by_cluster.values()) or 1)


def _rated(scope: Scope) -> Iterator[Charge]:
    """By the same rating as invoices, but of one cluster's GPUs if the scope names one. Tokens have none."""
    zone, period = settings.BILLING_ZONE, scope.period
    agreements = agreements_of(Tenant.objects.filter(house=False))
    sums = summed_by({t: windows(period, theirs, zone) for t, theirs in agreements.items()}, ["cluster"])
    usage: dict[int, list[Metered]] = defaultdict(list)
    for (tenant, (cluster,)), rows in sums.items():
        usage[tenant] += [r for r in rows if scope.cluster in ("", cluster) or r.use.meter in TOKENS]
    pins = defaultdict(list)
    for contract, held in committed(period) if scope.cluster else ():
        pins[contract].append(held)
    gpus = gpus_in(agreements.values(), usage.values())
    for tenant, theirs in agreements.items():
        for charge in rate(period, theirs, usage[tenant], gpus, zone):
            if scope.cluster and charge.kind == Kind.RESERVED:
                part = _part_on(scope.cluster, charge, pins[charge.contract])
                charge = replace(charge, quantity=charge.quantity * part)
            yield charge


def _source(charge: Charge) -> str:
    """Time that was given back comes off what it was charged as."""
    if charge.use and charge.use.tier == Kind.GUARANTEED:
        return Kind.RESERVED
    if charge.kind == Kind.REFUND and charge.use:
        return "endpoint" if charge.use.dedicated else charge.use.tier or "flexible"
    return charge.kind


def _by_model(charges: Sequence[Charge], scope: Scope) -> list[Revenue]:
    sums: dict[tuple[str, str], dict[str, Fraction]] = defaultdict(
        lambda: dict.fromkeys(SOURCES, Fraction(0))
    )
    for charge in charges:
        if charge.unit == Unit.GPU_HOUR and charge.amount and scope.gpu_model in ("", charge.subject):
            sums[charge.currency, charge.subject][_source(charge)] += charge.amount
    rows = [
        Revenue(currency, model, {source: in_currency(amount, currency) for source, amount in parts.items()})
        for (currency, model), parts in sums.items()
    ]
    return sorted(rows, key=lambda row: (row.currency, -row.total, row.gpu_model))


def _shared_models(charges: Sequence[Charge], scope: Scope) -> Iterator[Spare]:
    """A token has no GPU model or cluster, so a narrowed report splits them as the replicas' hours are."""
    names = Replica.objects.filter(workload=OuterRef("workload")).values("endpoint__name")
    rows = UsageRow.objects.filter(tenant__house=True, meter=Meter.GPU_SECONDS).annotate(name=Subquery(names))
    hours: dict[str, Fraction] = defaultdict(Fraction)
    everywhere: dict[str, Fraction] = defaultdict(Fraction)
    for (name, cluster, model), seconds in totals_between(
        rows.exclude(name=None), scope.period.start, scope.period.end, "name", "cluster", "gpu_model"
    ).items():
        everywhere[name] += Fraction(seconds) / 3600
        hours[name] += Fraction(seconds) / 3600 * scope.has(cluster, model)
    sold = defaultdict(list)
    for charge in charges:
        if charge.kind in TOKENS and charge.use and not charge.use.dedicated:
            sold[charge.subject].append(charge)
    for name in sorted({*hours, *sold}):
        part = hours[name] / everywhere[name] if everywhere[name] else Fraction(scope.has("", ""))
        earned: dict[str, Fraction] = defaultdict(Fraction)
        for charge in sold[name]:
            earned[charge.currency] += charge.amount * part
        if part:
            tokens = (round(part * sum(c.metered for c in sold[name] if c.kind == kind)) for kind in TOKENS)
            yield Spare(name, hours[name], {c: in_currency(earned[c], c) for c in sorted(earned)}, *tokens)


def earnings(scope: Scope) -> tuple[list[Revenue], list[Spare]]:
    """By GPU model, and by shared model."""
    charges = list(_rated(scope))
    return _by_model(charges, scope), list(_shared_models(charges, scope))
