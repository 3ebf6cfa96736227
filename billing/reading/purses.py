"""How much of each cap, grant and prepayment is used."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from django.conf import settings

from billing.models import Grant, Invoice, Prepayment, SpendingCap
from billing.rating.charges import Charge
from billing.rating.drawing import NEVER, Pot, spend
from billing.rating.money import in_currency, rounded, spelled
from billing.rating.periods import Period, month_of, months_in, period_of
from billing.reading.agreements import agreements_of, gpus_named
from billing.reading.charges import rated
from billing.reading.issued import prepaid_pots
from billing.reading.sums import summed_by
from tenants.models import Meter, Project, Tenant

WARN_PERCENT = 80
SIGNS: dict[str, int] = {Meter.GPU_SECONDS: 1, Meter.REFUNDED_GPU_SECONDS: -1}


@dataclass(frozen=True, slots=True, kw_only=True)
class Purse:
    """A cap, or all of a holder's grants, or a tenant's prepaid credit in one currency."""

    tenant: Tenant
    project: Project | None = None
    name: str
    used_of: Mapping[SpendingCap | Grant | Prepayment, Decimal]
    size: Decimal  # of those in force
    used: Decimal
    currency: str = ""  # none for GPU-hours
    stops_work: bool = True
    renews_at: datetime = NEVER
    warn_percent: int = WARN_PERCENT

    @property
    def level(self) -> int:
        """The highest warning that it has earned."""
        return next((n for n in (100, self.warn_percent) if self.used * 100 >= self.size * n), 0)

    def spelled(self, amount: Decimal) -> str:
        return spelled(amount, self.currency) if self.currency else f"{rounded(amount, 1):,f} GPU-hours"


def _cost(
    charges: Sequence[Charge], currency: str, period: Period, project: Project | None = None
) -> Decimal:
    theirs = (c for c in charges if c.currency == currency and (project is None or c.project == project.slug))
    return in_currency(sum((c.amount for c in theirs if c.period.start in period), Fraction(0)), currency)


def _in_force(pots: Sequence[Pot], now: datetime) -> tuple[Decimal, Decimal, datetime]:
    """Their size, their use, and when another begins."""
    current = [pot for pot in pots if now in pot.term]
    begins = min((pot.term.start for pot in pots if pot.term.start > now), default=NEVER)
    return sum((p.size for p in current), Decimal(0)), sum((p.used for p in current), Decimal(0)), begins


def _money_purses(tenants: Collection[Tenant], now: datetime) -> Iterator[Purse]:
    zone = settings.BILLING_ZONE
    month = period_of(month_of(now, zone), zone)
    caps = list(SpendingCap.objects.filter(tenant__in=tenants).select_related("tenant", "project__tenant"))
    prepaid = prepaid_pots([tenant.pk for tenant in tenants])
    invoiced = Invoice.objects.filter(
        tenant__in={t for t, _ in prepaid}, state=Invoice.State.ISSUED, corrects=None
    )
    issued = set(invoiced.values_list("tenant", "currency", "month"))
    # Months that no invoice has drawn for yet.
    open_months = {}
    for key, rows in prepaid.items():
        since = max(
            [
                min(row.starts for row in rows),
                *(period_of(m, zone).end for *k, m in issued if tuple(k) == key),
            ]
        )
        open_months[key] = [period_of(m, zone) for m in months_in(Period(since, now), zone)]
    starts = {cap.tenant_id: month.start for cap in caps}
    for (tenant_id, _), months in open_months.items():
        starts[tenant_id] = min([starts.get(tenant_id, month.start), *(period.start for period in months)])
    agreements = agreements_of(tenant for tenant in tenants if tenant.pk in starts)
    charges = rated({tenant: Period(start, now) for tenant, start in starts.items()}, agreements)

    for cap in caps:
        used = _cost(charges[cap.tenant_id], cap.currency, month, cap.project)
        yield Purse(
            tenant=cap.tenant,
            project=cap.project,
            name="monthly spending cap",
            used_of={cap: used},
            size=cap.amount,
            used=used,
            currency=cap.currency,
            renews_at=month.end,
            warn_percent=cap.warn_percent,
        )
    for (tenant_id, currency), rows in prepaid.items():
        costs = [
            (period, _cost(charges[tenant_id], currency, period))
            for period in open_months[tenant_id, currency]
        ]
        pots = spend(rows.values(), costs)
        size, used, begins = _in_force(pots, now)
        if begun := [row for row in rows if row.starts <= now]:
            yield Purse(
                tenant=begun[0].tenant,
                name="prepaid credit",
                used_of={row: pot.used for row, pot in zip(rows, pots, strict=True)},
                size=size,
                used=used,
                currency=currency,
                stops_work=any(row.stops_work for row in begun),
                renews_at=begins,
            )


def _grant_purses(tenants: Collection[Tenant], now: datetime) -> Iterator[Purse]:
    held: dict[tuple[Tenant, Project | None], list[Grant]] = defaultdict(list)
    cuts: dict[int, list[datetime]] = defaultdict(list)
    for grant in Grant.objects.filter(tenant__in=tenants).select_related("tenant", "project__tenant"):
        held[grant.tenant, grant.project].append(grant)
        cuts[grant.tenant_id] += [grant.starts, grant.ends]
    stretches = {
        t: Period(min(moments), now).cut_at(moments) for t, moments in cuts.items() if min(moments) <= now
    }
    usage = summed_by(stretches, (), tokens=False)
    gpus = gpus_named(row.use.gpu_model for rows in usage.values() for row in rows) if usage else {}
    for (tenant, project), grants in held.items():
        if all(grant.starts > now for grant in grants):
            continue
        seconds: dict[Period, Fraction] = defaultdict(Fraction)
        for use, period, quantity in usage[tenant.pk, ()]:
            if project is None or use.project == project.slug:
                part = gpus[use.gpu_model].fraction if use.gpu_model else 1
                seconds[period] += SIGNS.get(use.meter, 0) * quantity * part
        costs = sorted((period, rounded(total / 3600, 4)) for period, total in seconds.items())
        pots = spend([Pot(g.pk, Period(g.starts, g.ends), g.gpu_hours) for g in grants], costs)
        size, used, begins = _in_force(pots, now)
        yield Purse(
            tenant=tenant,
            project=project,
            name="grant of GPU-hours",
            used_of={g: pot.used for g, pot in zip(grants, pots, strict=True)},
            size=size,
            used=used,
            renews_at=begins,
        )


def purses_of(tenants: Collection[Tenant], now: datetime) -> list[Purse]:
    return [*_money_purses(tenants, now), *_grant_purses(tenants, now)]
