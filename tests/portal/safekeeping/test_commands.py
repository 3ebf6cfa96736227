import json

import pytest
from click.testing import CliRunner

from portal.cli.main import main


@pytest.fixture
def run(world, monkeypatch):
    monkeypatch.setattr("portal.cli.safekeeping._load_django", lambda: None)
    monkeypatch.setattr("portal.safekeeping.restoring.SKIPPED_IDS", 1)  # no rollback takes them back

    def run(line, fails=False):
        done = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert bool(done.exit_code) == fails, done.output
        return done.stderr if fails else json.loads(done.stdout) if "--json" in line else done.stdout

    return run


def test_a_database_that_other_tools_put_back_is_marked_and_its_numbers_confirmed(run):
    assert run("backup status --json") == {"restored_at": None}
    assert "No restore" in run("backup confirm-numbers --none-issued", fails=True)
    marked = run("backup mark-restored --taken-at 2024-01-31T02:00:00 --json")
    assert (marked["taken_at"], marked["numbers_confirmed"]) == ("2024-01-31T02:00:00+00:00", False)
    assert "either" in run("backup confirm-numbers", fails=True)
    assert "CN-2024-00002, INV-2024-00012" in run("backup confirm-numbers INV-2024-00012 CN-2024-00002")
    assert run("backup status --json")["numbers_confirmed"]


def test_a_backup_is_made_and_verified_or_refused_in_a_sentence(run, tmp_path):
    assert run(f"backup create {tmp_path}/one --json") == run(f"backup verify {tmp_path}/one --json")
    assert "is not a backup" in run(f"backup verify {tmp_path}/none", fails=True)
    assert "Check the folder" in run(f"backup create {tmp_path}/one/manifest.json/two", fails=True)


def test_resealing_and_retention_say_what_they_would_do(run, settings):
    assert "fallbacks_needed  False" in run("reseal --dry-run")
    settings.KEEP_DAYS = {"scripts": 30, "calls": 0}
    assert run("retention --dry-run --json") == [
        {"kind": "scripts", "days": 30, "count": 0},
        {"kind": "calls", "days": None, "count": 0},
    ]
