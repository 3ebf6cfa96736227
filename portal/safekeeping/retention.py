"""Letting old data go. Nothing goes until a setting says so, and the ledger and invoices never do."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db.models import Max, QuerySet
from django.utils import timezone

from billing.models import Invoice
from billing.models.levels import ServiceLevel
from inference.models import Call
from portal.safekeeping.erasure import erase_people
from scheduling.models import Workload
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict
from tenants.locks import try_lock
from tenants.models import AuditEntry, ChangeRequest, Tenant

log = logging.getLogger(__name__)

RETENTION = Actor(rule="retention")
ROWS_AT_ONCE = 5000
# A call's row is what keeps a record that a gateway sends again from being booked twice.
LEAST_CALL_DAYS = 7


def _in_batches(rows: QuerySet[Any], dry_run: bool, **blanked: object) -> int:
    """Deletes them, unless given values to write. Each batch commits, so that no lock is held for long."""
    if dry_run:
        return rows.count()
    done = 0
    while ids := list(rows.order_by().values_list("pk", flat=True)[:ROWS_AT_ONCE]):
        batch = rows.model._base_manager.filter(pk__in=ids)
        done += batch.update(**blanked) if blanked else batch.delete()[0]
    return done


def _scripts(before: datetime, dry_run: bool) -> int:
    ended = Workload.objects.filter(ended_at__lt=before).exclude(submission={})
    return _in_batches(ended, dry_run, submission={}, idempotency_key="")


def _calls(before: datetime, dry_run: bool) -> int:
    """Closing a month checks the ledger against its calls, and service levels are worked out from them."""
    before = min(before, timezone.now() - timedelta(days=LEAST_CALL_DAYS))
    issued = Invoice.objects.filter(state=Invoice.State.ISSUED)
    billed = issued.exclude(tenant__in=ServiceLevel.objects.values("contract__tenant")).order_by()
    return sum(
        _in_batches(Call.objects.filter(project__tenant=tenant, started_at__lt=min(before, until)), dry_run)
        for tenant, until in billed.values_list("tenant").annotate(Max("ends"))
    )


def _requests(before: datetime, dry_run: bool) -> int:
    """Those about jobs. Changes to policy, nodes and machines are the site's own history."""
    kinds = ChangeRequest.Kind
    ended = ChangeRequest.objects.filter(finished_at__lt=before)
    return _in_batches(ended.exclude(kind__in=[kinds.POLICY, kinds.NODES, kinds.BMC]), dry_run)


def _people(before: datetime, dry_run: bool) -> int:
    """Counts tenants."""
    left = AuditEntry.objects.filter(action="tenant.offboard", at__lt=before).values("tenant")
    erased = AuditEntry.objects.filter(action="tenant.erase").values("tenant")
    done = 0
    for tenant in Tenant.objects.filter(pk__in=left).exclude(pk__in=erased):
        try:
            if not dry_run:
                erase_people(RETENTION, tenant, None, "MOORAGE_KEEP_PEOPLE_DAYS have passed")
            done += 1
        except Conflict as obstacle:
            log.warning("The people of %s can't be erased yet: %s", tenant.slug, obstacle)
    return done


KINDS: dict[str, Callable[[datetime, bool], int]] = {
    "scripts": _scripts,
    "calls": _calls,
    "requests": _requests,
    "people": _people,
}


def apply_retention(*, dry_run: bool = False) -> dict[str, int]:
    """How much went, or would go, of each kind that has a limit. Call it outside any scope."""
    now = timezone.now()
    with try_lock("retention") as held:
        if not held:
            raise Conflict("Retention is being applied already. Try again later.")
        gone = {
            kind: KINDS[kind](now - timedelta(days=min(days, 36500)), dry_run)
            for kind, days in settings.KEEP_DAYS.items()
            if days > 0
        }
        if not dry_run:
            _in_batches(Session.objects.filter(expire_date__lt=now), dry_run)
            if any(gone.values()):
                audit.record(RETENTION, "retention.apply", "Old data", None, **gone)
    return gone
