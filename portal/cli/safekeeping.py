"""Backups, the secret key and retention. These run on a server, and need no web process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from portal.cli.output import json_option, print_fields, print_json, print_notes, show_rows
from portal.cli.servers import _load_django
from tenants.refusal import Refused

if TYPE_CHECKING:
    from portal.safekeeping.archive import Manifest
    from tenants.access import Actor

folder_argument = click.argument("folder", type=click.Path(path_type=Path))
dry_run_option = click.option("--dry-run", is_flag=True, help="Count, and change nothing.")
NEXT = (
    "Start the web process, apply your site file, start the others, and watch `moorage backup status`.",
    "No invoice is issued until you run `moorage backup confirm-numbers`.",
)


@contextmanager
def _on_the_server() -> Iterator["Actor"]:
    _load_django()
    from django.db import DatabaseError

    from tenants.access import Actor

    actor = Actor(rule="run on the server")
    try:
        with actor.scope():
            yield actor
    except Refused as refusal:
        raise click.ClickException(str(refusal)) from None
    except DatabaseError as error:
        raise click.ClickException(f"PostgreSQL said: {error}. Try `moorage doctor`.") from None
    except OSError as error:
        raise click.ClickException(f"{error}. Check the folder's permissions, and its room.") from None


def _show(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(facts)
    else:
        print_fields({name: ", ".join(v) if isinstance(v, list) else v for name, v in facts.items()})


def _show_backup(folder: Path, manifest: "Manifest", as_json: bool) -> None:
    facts = {
        "folder": str(folder),
        "release": manifest.release,
        "taken_at": manifest.taken_at,
        "key_id": manifest.key_id,
        "ledger_rows": manifest.rows.get("tenants_usagerow", 0),
        "invoices": manifest.rows.get("billing_invoice", 0),
    }
    _show(facts, as_json)


@click.group()
def backup() -> None:
    """Back the database up, and restore it (on a server)."""


@backup.command()
@folder_argument
@json_option
def create(folder: Path, as_json: bool) -> None:
    """Write a backup into a new FOLDER, while everything runs."""
    with _on_the_server() as actor:
        from django.db import DatabaseError

        from portal.safekeeping.archive import create_backup, record_backup

        _show_backup(folder, create_backup(folder), as_json)
        try:
            record_backup(actor, folder)
        except DatabaseError as error:  # it may be a standby, or not migrated yet
            print_notes([f"The backup is whole, but the audit log and the metrics don't have it: {error}"])


@backup.command()
@folder_argument
@json_option
def verify(folder: Path, as_json: bool) -> None:
    """Check that a backup is as it was written."""
    with _on_the_server():
        from portal.safekeeping.archive import verify_backup

        _show_backup(folder, verify_backup(folder), as_json)


@backup.command()
@folder_argument
@click.option("--without-key", is_flag=True, help="Go on though its secret key is lost.")
@json_option
def restore(folder: Path, without_key: bool, as_json: bool) -> None:
    """Load a backup into an empty database, check it and migrate it. Stop every process first."""
    with _on_the_server() as actor:
        from portal.safekeeping.restoring import restore_backup

        _show_backup(folder, restore_backup(actor, folder, other_key=without_key), as_json)
    print_notes(NEXT)


@backup.command("mark-restored")
@click.option("--taken-at", type=click.DateTime(), required=True, help="The moment it went back to, in UTC.")
@json_option
def mark(taken_at: datetime, as_json: bool) -> None:
    """Say that PostgreSQL's own tools have put the database back. Run it before any process starts."""
    with _on_the_server() as actor:
        from portal.safekeeping.restoring import mark_restored

        mark_restored(actor, taken_at.replace(tzinfo=UTC))
        _show(_status(), as_json)
    print_notes(NEXT)


def _status() -> dict[str, Any]:
    from portal.safekeeping.restoring import last_numbers
    from scheduling.models import Restoration
    from scheduling.site.catching_up import unread_clusters
    from tenants.models import AuditEntry

    if (last := Restoration.objects.last()) is None:
        return {"restored_at": None}
    taken_up = AuditEntry.objects.filter(action="workload.take_up", at__gte=last.restored_at)
    return {
        "restored_at": last.restored_at.isoformat(),
        "taken_at": last.taken_at.isoformat(),
        "unread_clusters": [cluster.name for cluster in unread_clusters(last)],
        "taken_up": list(taken_up.values_list("subject", flat=True)),
        "last_numbers": last_numbers(),
        "numbers_confirmed": last.numbers_confirmed_at is not None,
    }


@backup.command()
@json_option
def status(as_json: bool) -> None:
    """Show how far Moorage has caught up since the last restore."""
    with _on_the_server():
        _show(_status(), as_json)


@backup.command("confirm-numbers")
@click.argument("numbers", nargs=-1)
@click.option("--none-issued", is_flag=True, help="Nothing was issued after the backup was taken.")
@json_option
def confirm(numbers: tuple[str, ...], none_issued: bool, as_json: bool) -> None:
    """Give the last NUMBERS of invoices and credit notes that were issued after the backup."""
    if bool(numbers) == none_issued:
        raise click.UsageError("Give either the last numbers that were issued, or --none-issued.")
    with _on_the_server() as actor:
        from portal.safekeeping.restoring import confirm_numbers

        confirm_numbers(actor, numbers)
        _show(_status(), as_json)


@click.command()
@dry_run_option
@json_option
def reseal(dry_run: bool, as_json: bool) -> None:
    """Encrypt stored secrets under the current key, and list what needs an old one (on a server)."""
    with _on_the_server() as actor:
        from portal.safekeeping import rotation

        found = rotation.reseal(actor, dry_run=dry_run)
    needed = bool(found.workloads or (dry_run and found.old))
    _show(asdict(found) | {"fallbacks_needed": needed}, as_json)


@click.command()
@dry_run_option
@json_option
def retention(dry_run: bool, as_json: bool) -> None:
    """Remove what is older than the MOORAGE_KEEP_ settings allow (on a server)."""
    with _on_the_server():
        from django.conf import settings

        from portal.safekeeping.retention import apply_retention

        gone = apply_retention(dry_run=dry_run)
    rows = [
        {"kind": kind, "days": max(days, 0) or None, "count": gone.get(kind, 0)}
        for kind, days in settings.KEEP_DAYS.items()
    ]
    show_rows(rows, ("kind", "days", "count"), as_json)
