import json
import threading
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from billing.actions.closing import close_month
from federation.models import Cluster
from portal.operations import readings
from portal.safekeeping import archive, restoring
from portal.safekeeping.restoring import confirm_numbers, mark_restored, restore_backup
from tenants.actions.projects import create_project
from tenants.errors import Conflict, Refused
from tenants.models import AuditEntry, ChangeRequest, UsageRow
from tests.support.databases import empty_database, on_the_server, rows_in, url_of
from tests.support.money import FEBRUARY, JANUARY, PRICES, at, invoice_for, issue, used

MONEY = ("tenants_usagerow", "billing_invoice", "billing_line", "billing_invoicepdf", "billing_series")


@pytest.fixture
def acme(world, unscoped):
    acme = world.customer("acme", **PRICES)
    used(acme, at(1, 5), gpus=3)
    acme.invoice = invoice_for(world, acme, JANUARY)
    return acme


def here():
    return url_of(connection.settings_dict["NAME"])


def test_a_backup_taken_under_writes_comes_back_identical(committed, acme, tmp_path, monkeypatch):
    before, run = rows_in(here(), MONEY), archive._run

    def after_a_write(*arguments):
        writer = threading.Thread(target=write)
        writer.start()
        writer.join()
        run(*arguments)

    def write():
        UsageRow._base_manager.bulk_create([late])
        connection.close()

    late = UsageRow(key="late", tenant=acme.tenant, quantity=1, start=at(2, 1), end=at(2, 1))
    monkeypatch.setattr(archive, "_run", after_a_write)
    archive.create_backup(tmp_path / "backup")
    assert UsageRow.objects.filter(key="late").exists()
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}

    with empty_database() as empty:
        done = on_the_server(empty, "backup", "restore", tmp_path / "backup", "--json")
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["invoices"] == 1
        assert rows_in(empty, MONEY) == before
        assert len(rows_in(empty, ["scheduling_restoration"])["scheduling_restoration"]) == 1

    # The same counts, and another sum.
    manifest = archive.verify_backup(tmp_path / "backup")
    wrong = replace(manifest, sums=manifest.sums | {"tenants_usagerow": "1"})
    with empty_database() as empty, monkeypatch.context() as patch:
        parameters = archive._parameters() | {"dbname": empty.rpartition("/")[2]}
        patch.setattr(archive, "_run", run)
        patch.setattr(archive, "_parameters", parameters.copy)
        with pytest.raises(Refused, match="differs from the manifest in tenants_usagerow"):
            archive.load_backup(tmp_path / "backup", wrong)


def test_the_command_puts_a_backup_on_record_where_it_can_write(committed, unscoped, tmp_path):
    def ages(now):
        return [one.value for one in readings.postgres({}, now) if one.name == "backup_age_seconds"]

    read_only = "-c default_transaction_read_only=on"
    done = on_the_server(here(), "backup", "create", tmp_path / "first", PGOPTIONS=read_only)
    assert (done.returncode, "The backup is whole" in done.stderr) == (0, True), done.stderr
    archive.verify_backup(tmp_path / "first")
    assert ages(timezone.now()) == []

    done = on_the_server(here(), "backup", "create", tmp_path / "second", "--json")
    assert json.loads(done.stdout)["folder"] == str(tmp_path / "second"), done.stderr
    entry = AuditEntry.objects.get(action="backup.create")
    assert (entry.subject, ages(entry.at + timedelta(hours=1))) == (str(tmp_path / "second"), [3600])


def test_a_restore_refuses_what_would_lose_data(world, tmp_path, settings):
    folder = tmp_path / "backup"
    archive.create_backup(folder)
    with pytest.raises(Conflict, match="exists already"):
        archive.create_backup(folder)
    with pytest.raises(Conflict, match="overwrites nothing"):
        restore_backup(world.staff, folder)
    settings.SECRET_KEY = "another"
    with pytest.raises(Refused, match="another MOORAGE_SECRET_KEY"):
        restore_backup(world.staff, folder)
    written = json.loads((folder / archive.MANIFEST).read_text())
    (folder / archive.MANIFEST).write_text(json.dumps(written | {"migrations": ["billing.9999_later"]}))
    with pytest.raises(Refused, match="doesn't know billing"):
        restore_backup(world.staff, folder)
    (folder / archive.DUMP).write_bytes((folder / archive.DUMP).read_bytes()[:-1])
    with pytest.raises(Refused, match="cut short"):
        restore_backup(world.staff, folder)
    with pytest.raises(Refused, match="is not a backup"):
        restore_backup(world.staff, tmp_path)


def test_a_failed_dump_leaves_nothing_that_looks_like_a_backup(db, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "search_path", lambda: str(tmp_path))
    with pytest.raises(Refused, match="Install postgresql-client"):
        archive.create_backup(tmp_path / "backup")
    assert list(tmp_path.iterdir()) == []


def test_no_number_id_or_power_command_is_used_again_after_a_restore(world, acme, monkeypatch):
    monkeypatch.setattr(restoring, "SKIPPED_IDS", 50)  # no rollback takes them back
    cycle = ChangeRequest.objects.create(
        kind="bmc", cluster=Cluster.objects.first().name, state="approved", rule="x"
    )
    mark_restored(world.staff, timezone.now())
    cycle.refresh_from_db()
    assert cycle.state == "failed"
    assert create_project(world.staff, acme.tenant, "new", "New").pk > acme.project.pk + 50

    used(acme, at(2, 5))
    (draft,) = close_month(world.staff, FEBRUARY).drafts
    with pytest.raises(Conflict, match="confirm-numbers"):
        issue(world, draft)
    series = acme.invoice.number.removesuffix("00001")
    with pytest.raises(Refused, match="not a number"):
        confirm_numbers(world.staff, [f"{series}00009", "IMV-2027-00001"])
    with pytest.raises(Conflict, match="confirm-numbers"):
        issue(world, draft)
    confirm_numbers(world.staff, [f"{series}00007", f"{series}00004"])
    assert issue(world, draft).number == f"{series}00008"
