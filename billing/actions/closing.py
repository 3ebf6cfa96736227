"""Closing a month: a draft for each tenant, all in one transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from django.conf import settings
from django.db import OperationalError, connection, transaction
from django.db.models import Q
from django.utils import timezone

from billing.actions.drafts import BILLING_LOCK, Drafts
from billing.actions.holdings import meter_holdings
from billing.models import Invoice
from billing.rating.charges import Metered
from billing.rating.lines import Item, items_of, unbilled
from billing.rating.periods import Period, months_in, period_of
from billing.rating.rate import rate, windows
from billing.rating.terms import Agreement
from billing.reading.agreeing import disagreements
from billing.reading.agreements import agreements_of
from billing.reading.breaches import breaches_in
from billing.reading.charges import gpus_in
from billing.reading.issued import basis_of, billed_items, months_to_rate_again
from billing.reading.sums import summed
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused, Unavailable
from tenants.locks import lock_until_commit
from tenants.models import Tenant


@dataclass(frozen=True, slots=True)
class Closed:
    drafts: list[Invoice]
    skipped: list[str]  # why a tenant got none


def _last_ledger_row() -> int:
    """No row at or below it is still to commit, since the lock waits for every writer."""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = '10s'; LOCK TABLE tenants_usagerow IN SHARE MODE")
            cursor.execute("SELECT coalesce(max(id), 0) FROM tenants_usagerow")
            (last,) = cursor.fetchone()
            transaction.set_rollback(True)  # gives the lock up at once, even inside another transaction
    except OperationalError as error:
        raise Unavailable("The ledger is being written to, as by an import. Try again.") from error
    return last


def _obstacle(invoices: Sequence[Invoice], month: date) -> str:
    for invoice in invoices:
        if invoice.month != month and not invoice.issued:
            return f"its draft for {invoice.month:%Y-%m} must be issued or discarded first"
        if invoice.state == Invoice.State.REVIEWED:
            return "its draft has been reviewed. Discard that to make another"
    return ""


def _rate_month(
    month: date, agreements: Mapping[int, Sequence[Agreement]], through: int
) -> tuple[dict[int, list[Item]], dict[int, list[Metered]]]:
    zone = settings.BILLING_ZONE
    period = period_of(month, zone)
    usage = summed({tenant: windows(period, theirs, zone) for tenant, theirs in agreements.items()}, through)
    gpus, breaches = gpus_in(agreements.values(), usage.values()), breaches_in(month, list(agreements))
    items = {}
    for tenant, theirs in agreements.items():
        charges, references = (
            rate(period, theirs, usage[tenant], gpus, zone),
            {a.id: a.reference for a in theirs},
        )
        items[tenant] = items_of(month, period, charges, breaches.get(tenant, ()), references, through)
    return items, usage


def _currencies_in_force(agreements: Sequence[Agreement], period: Period) -> Iterator[str]:
    for window in windows(period, agreements, settings.BILLING_ZONE):
        yield from (
            a.currency_at(window.start) for a in agreements if window.start in a.term_at(window.start)
        )


def _passed_over(month: date, agreements: Sequence[Agreement], issued: Sequence[Invoice]) -> Iterator[str]:
    """Of the months under contract since the tenant's first invoice."""
    zone, done = settings.BILLING_ZONE, {invoice.month for invoice in issued}
    if not done or min(done) >= month:
        return
    since = Period(period_of(min(done), zone).start, period_of(month, zone).start)
    for earlier in months_in(since, zone):
        if earlier not in done and any(_currencies_in_force(agreements, period_of(earlier, zone))):
            yield f"No invoice was issued for {earlier:%Y-%m}. A month isn't billed until it is closed."


def _draft(
    month: date, tenants: Collection[Tenant], issued: Mapping[int, list[Invoice]], through: int
) -> Closed:
    period, agreements = period_of(month, settings.BILLING_ZONE), agreements_of(tenants)
    again = months_to_rate_again({t.pk: issued[t.pk] for t in tenants if issued[t.pk]}, agreements)
    items, usage = _rate_month(month, agreements, through)
    for earlier in sorted(set().union(*again.values()) - {month}):
        changed = {tenant: agreements[tenant] for tenant in again if earlier in again[tenant]}
        for tenant_id, more in _rate_month(earlier, changed, through)[0].items():
            items[tenant_id] += more
    billed = billed_items({tenant.pk: {month, *again[tenant.pk]} for tenant in tenants})
    drafts, skipped, doubts = Drafts(month, tenants, through), [], disagreements(period, usage)
    for tenant in tenants:
        due: dict[str, list[Item]] = {
            name: [] for name in _currencies_in_force(agreements[tenant.pk], period)
        }
        due |= {name: [] for name in drafts.adjusted_currencies(tenant)}
        for item in unbilled(items[tenant.pk], billed[tenant.pk]):
            due.setdefault(item.currency, []).append(item)
        basis = basis_of(agreements[tenant.pk], {month, *(row.month for row in issued[tenant.pk])})
        done = {row.currency: row for row in issued[tenant.pk] if row.month == month}
        skipped += [
            f"{tenant.slug}: {row} is issued. What has changed goes on its next invoice."
            for row in done.values()
        ]
        for currency in sorted(due.keys() - done.keys()):
            warnings = [*doubts[tenant.pk], *_passed_over(month, agreements[tenant.pk], issued[tenant.pk])]
            drafts.add(tenant, currency, due[currency], basis, warnings)
    return Closed(drafts.save(), skipped)


def close_month(actor: Actor, month: date, tenant: Tenant | None = None) -> Closed:
    """Closing it again replaces the drafts that nobody has reviewed."""
    actor.require_staff()
    period, now = period_of(month, settings.BILLING_ZONE), timezone.now()
    if now < period.end:
        raise Refused(f"{month:%Y-%m} isn't over until {period.end:%Y-%m-%d %H:%M} UTC.", "month")
    meter_holdings(now)
    with transaction.atomic():
        lock_until_commit(BILLING_LOCK)
        through = _last_ledger_row()
        tenants = list(Tenant.objects.filter(Q(pk=tenant.pk) if tenant else Q(), house=False))
        monthly = Invoice.objects.filter(tenant__in=tenants, corrects=None)
        invoices: dict[int, list[Invoice]] = defaultdict(list)
        for invoice in monthly.defer("seller", "buyer", "warnings").order_by("id"):
            invoices[invoice.tenant_id].append(invoice)
        blocked = {t: why for t in tenants if (why := _obstacle(invoices[t.pk], month))}
        ready = [t for t in tenants if t not in blocked]
        monthly.filter(tenant__in=ready, state=Invoice.State.DRAFT).delete()
        closed = _draft(
            month, ready, {t.pk: [row for row in invoices[t.pk] if row.issued] for t in ready}, through
        )
        audit.record(
            actor,
            "month.close",
            f"{month:%Y-%m}",
            None,
            drafts=len(closed.drafts),
            only=tenant and tenant.slug,
        )
    return Closed(closed.drafts, [*(f"{t.slug}: {why}." for t, why in blocked.items()), *closed.skipped])
