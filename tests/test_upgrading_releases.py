"""Every release that tests/releases keeps: its data opens whole, and nothing that it offered has gone."""

import json
from copy import deepcopy

import pytest

from portal.safekeeping import archive
from portal.sitefile.applying import apply_site
from tests.support.databases import empty_database, on_the_server, rows_in
from tests.support.releases import KEPT, broken_promises, commands, routes, schema_of, unpack_backup
from tests.support.scene import api_schema
from tests.support.world import add_cluster

every_release = pytest.mark.parametrize("release", KEPT, ids=lambda release: release.name)
MIGRATE_AND_READ = """
from django.apps import apps
from django.core.management import call_command
from django_scopes import scopes_disabled
from tenants.models.webhooks import Webhook
from tenants.sealing import unseal

call_command("migrate", verbosity=0)
with scopes_disabled():
    for model in apps.get_models():
        list(map(str, model._base_manager.all()))
    assert [unseal(webhook.sealed_secret) for webhook in Webhook.objects.all()]
"""


def test_a_release_is_kept():
    assert KEPT


@every_release
def test_its_dump_migrates_whole(db, release, tmp_path, monkeypatch):
    folder = unpack_backup(release, tmp_path)
    with empty_database() as database:
        parameters = archive._parameters() | {"dbname": database.rpartition("/")[2]}
        monkeypatch.setattr(archive, "_parameters", parameters.copy)
        archive.load_backup(folder, archive.verify_backup(folder))
        before = rows_in(database)
        done = on_the_server(database, "manage", "shell", "-c", MIGRATE_AND_READ)
        assert done.returncode == 0, done.stderr
        after = rows_in(database)
    assert all(before[table] for table in archive.SUMMED)
    for table, rows in before.items():
        columns = list(rows[0]) if rows else []
        kept = [{name: row.get(name, "gone") for name in columns} for row in after.get(table, ())]
        assert [row for row in rows if row not in kept] == [], table
    assert all(len(after[table]) == len(before[table]) for table in archive.SUMMED)


@every_release
def test_its_site_file_applies(world, unscoped, release):
    add_cluster("standby", {"h100": 4, "mi300x": 2, "mi250": 1, "a40": 1, "l40s": 2, "a100": 1})
    text = (release / "site.yaml").read_bytes()
    assert apply_site(world.staff, text).changes
    assert not apply_site(world.staff, text).changes


@every_release
def test_no_route_field_command_or_option_has_gone(release):
    schema = json.loads(json.dumps(api_schema(), default=str))
    assert broken_promises(routes(schema_of(release)), routes(schema)) == []
    assert broken_promises(json.loads((release / "commands.json").read_text()), commands()) == []


def test_the_comparison_notices_a_break_and_allows_an_addition():
    old = schema_of(KEPT[0])
    new = deepcopy(old)
    new["paths"]["/api/v1/renamed/"] = new["paths"].pop("/api/v1/me/")
    del new["components"]["schemas"]["Tenant"]["properties"]["slug"]
    reason = new["components"]["schemas"]["ReasonInputRequest"]
    reason["properties"] |= {"ticket": {"type": "string"}, "optional": {"type": "string"}}
    reason["required"].append("ticket")
    broken = broken_promises(routes(old), routes(new))
    assert {
        "GET /api/v1/me/ has gone",
        "GET /api/v1/tenants/{slug}/ 200:application/json.slug has gone",
        "POST /api/v1/tenants/{slug}/offboard/ body:application/json.ticket is now required",
    } <= set(broken)
    assert not any("renamed" in line or "optional" in line for line in broken)

    earlier = {"moorage a": False, "moorage a --x": False}
    later = {
        "moorage a": False,
        "moorage a --y VALUE": True,
        "moorage b": False,
        "moorage b argument 1": True,
    }
    assert broken_promises(earlier, later) == [
        "moorage a --x has gone",
        "moorage a --y VALUE is now required",
    ]
