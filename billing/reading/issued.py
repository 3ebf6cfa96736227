"""What has been invoiced, and which of those months may have changed since."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal

from django.conf import settings
from django.db import connection
from django.db.models import Q, QuerySet, Sum

from billing.models import Invoice, Line, Prepayment
from billing.rating.charges import Kind
from billing.rating.drawing import NEVER, Pot
from billing.rating.lines import Item
from billing.rating.periods import Period, month_of, period_of
from billing.rating.terms import Agreement
from tenants.access import Actor

LATE_ROWS = """
    SELECT u.tenant_id, min(u.start)
    FROM tenants_usagerow u
    JOIN unnest(%s::bigint[], %s::bigint[], %s::timestamptz[]) AS seen(tenant, through, until)
        ON u.tenant_id = seen.tenant AND u.id > seen.through AND u.start < seen.until
    WHERE u.id > %s AND u.start < %s AND u.meter <> 'gpu_watt_hours'
    GROUP BY 1
"""
COPIED = (
    *("key", "month", "description", "amount", "contract", "subject", "quantity", "unit", "unit_price"),
    *("unpriced", "metered", "after", "through", "reversal"),
)


def visible_invoices(actor: Actor) -> QuerySet[Invoice]:
    """A tenant sees no draft."""
    invoices = Invoice.objects.select_related("tenant", "corrects")
    if actor.is_staff:
        return invoices
    return (
        invoices.filter(state=Invoice.State.ISSUED)
        if actor.can("view_billing", actor.member_of)
        else invoices.none()
    )


def basis_of(agreements: Sequence[Agreement], months: Iterable[date]) -> str:
    """While it stays the same, only new usage can change what those months cost."""
    terms = [(a.id, a.ends.timestamp(), len(a.versions)) for a in agreements]
    return hashlib.sha256(repr((terms, sorted(months), str(settings.BILLING_ZONE))).encode()).hexdigest()


def months_to_rate_again(
    issued: Mapping[int, Sequence[Invoice]], agreements: Mapping[int, Sequence[Agreement]]
) -> dict[int, set[date]]:
    """By tenant, of the months that it has invoices for. Give the invoices oldest first."""
    again: dict[int, set[date]] = defaultdict(set)
    seen, zone = [], settings.BILLING_ZONE
    for tenant, invoices in issued.items():
        months, latest = {row.month for row in invoices}, {row.currency: row for row in invoices}
        currencies = {version.currency for agreement in agreements[tenant] for version in agreement.versions}
        if currencies - set(latest) or {row.basis for row in latest.values()} != {
            basis_of(agreements[tenant], months)
        }:
            again[tenant] = months
        else:
            seen.append(
                (tenant, min(row.through for row in latest.values()), period_of(max(months), zone).end)
            )
    if seen:
        tenants, throughs, untils = map(list, zip(*seen, strict=True))
        with connection.cursor() as cursor:
            cursor.execute(LATE_ROWS, [tenants, throughs, untils, min(throughs), max(untils)])
            for tenant, since in cursor:
                again[tenant] = {row.month for row in issued[tenant] if row.month >= month_of(since, zone)}
    return again


def billed_items(months: Mapping[int, Collection[date]]) -> dict[int, list[Item]]:
    """By tenant, oldest first: the issued lines that came from rating those months."""
    billed: dict[int, list[Item]] = defaultdict(list)
    lines = Line.objects.filter(
        invoice__tenant__in=months,
        invoice__state=Invoice.State.ISSUED,
        month__in=set().union(*months.values()),
    )
    for line in lines.exclude(key="").select_related("invoice").order_by("invoice_id", "position"):
        if line.month in months[line.invoice.tenant_id]:
            item = Item(
                kind=Kind(line.kind),
                period=Period(line.starts, line.ends),
                currency=line.invoice.currency,
                use=line.used,
                **{name: getattr(line, name) for name in COPIED},
            )
            billed[line.invoice.tenant_id].append(item)
    return billed


def prepaid_pots(tenants: Collection[int]) -> dict[tuple[int, str], dict[Prepayment, Pot]]:
    """By tenant and currency, as issued invoices have left them."""
    pots: dict[tuple[int, str], dict[Prepayment, Pot]] = defaultdict(dict)
    drawn = Sum("lines__amount", filter=Q(lines__invoice__state=Invoice.State.ISSUED), default=Decimal(0))
    for row in Prepayment.objects.filter(tenant__in=tenants).select_related("tenant").annotate(drawn=drawn):
        pots[row.tenant_id, row.currency][row] = Pot(
            row.pk, Period(row.starts, row.ends or NEVER), row.amount, -row.drawn
        )
    return pots
