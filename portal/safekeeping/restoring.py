"""Putting a backup back, and making up for what happened after it was taken."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from django.conf import settings
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from billing.actions.drafts import BILLING_LOCK
from billing.models import Series
from portal.safekeeping.archive import Manifest, load_backup, verify_backup
from scheduling.models import Restoration
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.requests import finish_request
from tenants.errors import Conflict, Refused
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest
from tenants.sealing import known_keys

# Redis, gateways and integrators still hold ids that were given out after the backup. Were one given again,
# an old record of usage could be booked to another tenant's key.
SKIPPED_IDS = 1_000_000
SKIP_IDS = """
    SELECT setval(quote_ident(sequencename), coalesce(last_value, 0) + %s)
    FROM pg_sequences WHERE schemaname = current_schema() AND data_type = 'bigint'::regtype
"""
NUMBER = re.compile(r"(.{1,45}-[0-9]{4})-([0-9]{1,9})")


def restore_backup(actor: Actor, folder: Path, *, other_key: bool = False) -> Manifest:
    actor.require_staff()
    manifest = verify_backup(folder)
    on_disk = MigrationLoader(None).disk_migrations
    apps = {app for app, _ in on_disk}
    named = [(app, name) for app, _, name in (text.partition(".") for text in manifest.migrations)]
    if unknown := [".".join(one) for one in named if one[0] in apps and one not in on_disk]:
        raise Refused(f"This release doesn't know {unknown[0]}. Install {manifest.release} or a later one.")
    if manifest.key_id not in known_keys() and not other_key:
        raise Refused(
            "The backup was made under another MOORAGE_SECRET_KEY. Put that one in "
            "MOORAGE_SECRET_KEY_FALLBACKS, or give --without-key and set every stored secret again."
        )
    load_backup(folder, manifest)
    call_command("migrate", interactive=False, verbosity=0)
    mark_restored(actor, datetime.fromisoformat(manifest.taken_at))
    return manifest


@transaction.atomic
def mark_restored(actor: Actor, taken_at: datetime) -> Restoration:
    """Call it before any process starts, however the database was put back."""
    actor.require_staff()
    now = timezone.now()
    restoration = Restoration.objects.create(taken_at=taken_at, restored_at=now)
    with connection.cursor() as cursor:
        cursor.execute(SKIP_IDS, [SKIPPED_IDS])
    Session.objects.all().delete()  # some were ended since
    for request in ChangeRequest.objects.filter(kind=ChangeRequest.Kind.BMC, state__in=ChangeRequest.OPEN):
        # It has probably been carried out, and the machine has new jobs by now.
        finish_request(request, f"Withdrawn when {restoration} was restored. Ask again.", failed=True)
    audit.record(actor, "backup.restore", restoration, None)
    return restoration


def last_numbers() -> list[str]:
    return [f"{series.prefix}-{series.last:05}" for series in Series.objects.order_by("prefix")]


@transaction.atomic
def confirm_numbers(actor: Actor, issued_since: Sequence[str]) -> None:
    """Let invoices be issued again. Each series goes on after the highest of the numbers given."""
    actor.require_staff()
    lock_until_commit(BILLING_LOCK)
    if not Restoration.objects.filter(numbers_confirmed_at=None).update(numbers_confirmed_at=timezone.now()):
        raise Conflict("No restore is waiting for its invoice numbers.")
    known = {settings.INVOICE_PREFIX, settings.CREDIT_NOTE_PREFIX}
    for number in issued_since:
        if not (match := NUMBER.fullmatch(number)) or match[1][:-5] not in known:
            raise Refused(f"{number[:60]!r} is not a number such as {settings.INVOICE_PREFIX}-2027-00012.")
        series, _ = Series.objects.get_or_create(prefix=match[1])
        series.last = max(series.last, int(match[2]))
        series.save()
    audit.record(actor, "backup.numbers", "Invoice numbers", None, issued_since=list(issued_since))
