import json
import random
from collections import Counter
from dataclasses import asdict
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from django_scopes import scopes_disabled

from billing.exports import runs
from billing.exports.export import export
from billing.exports.formats import Dialect, Format
from billing.exports.selection import GROUPS, Selection
from billing.rating.periods import Period
from tenants.ledger import usage_between
from tenants.models import UsageRow
from tests.support.exports import JANUARY_QUERY, consortium, csv_rows, exported, json_rows
from tests.support.money import JANUARY, PRICES, at, invoice_for, used
from tests.support.pages import body, signed_in, words

BOM = "\N{BYTE ORDER MARK}"
HEADER = (
    "tenant,project,workload,meter,quantity,start,end,user,cluster,slurm_job_id,"
    "tier,gpu_model,institution,reservation,model,estimated\r\n"
)
DAYS = "first=2024-01-01&last=2024-01-31"
COMMAND = "usage export --from 2024-01-01 --to 2024-02-01"
AWKWARD = ["main", "é🛥", 'a "b", c; d', "two\nlines", "back\\slash", "\x01\x02", "100%s", "{x}", ""]

use = scopes_disabled()(used)


@pytest.fixture
def acme(world):
    return consortium(world)


def sums(rows, name, of="cost"):
    totals = Counter()
    for row in rows:
        totals[row[name]] += row[of] or 0
    return dict(totals)


def fill_at_random(customer, chance):
    for number in range(30):
        edge = chance.choice([at(1, 1), at(1, 15), at(2, 1)])
        start = edge + timedelta(
            hours=chance.randrange(-3, 2), microseconds=chance.choice([0, 120_000, chance.randrange(10**9)])
        )
        named = {"project": chance.choice(AWKWARD), "user": chance.choice(AWKWARD)}
        run = named | {"source": f"{customer.slug}:run:{number}", "slurm_job_id": number}
        for piece in range(slices := chance.randrange(1, 4)):
            for meter in ("gpu_seconds", "cpu_seconds"):
                use(customer, start + timedelta(hours=piece), meter=meter, quantity=1000, **run)
        if number % 4 == 0:
            use(customer, start + timedelta(hours=slices - 1), quantity=-1000, retraction=True, **run)
        call = named | {"source": f"{customer.slug}:call:{number}", "estimated": number % 3 == 0}
        use(customer, start, 0, meter="input_tokens", quantity=7, model="chat", **call)
        use(customer, start, 0, meter="output_tokens", quantity=number % 2, model="chat", **call)
        if number % 6 == 0:
            use(customer, start, 0, meter="input_tokens", quantity=-7, model="chat", retraction=True, **call)


@pytest.mark.parametrize("seed", range(2))
def test_every_format_has_the_runs_and_calls_that_the_ledger_reads(world, monkeypatch, seed):
    monkeypatch.setattr(runs, "ROWS_A_PIECE", 7)
    for slug in ("acme", "globex"):
        fill_at_random(world.customer(slug), random.Random(f"{slug}{seed}"))
    with scopes_disabled():
        wanted = [asdict(row) for row in usage_between(UsageRow.objects.all(), at(1, 1), at(2, 1))]

    def as_json(value):
        return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else value

    def as_csv(value):
        if isinstance(value, Decimal):
            return f"{value.normalize():f}"
        return json.dumps(value) if isinstance(value, int) else as_json(value) or ""

    assert len(wanted) > 100
    objects = [{name: as_json(value) for name, value in row.items()} for row in wanted]
    assert json_rows(world, world.staff) == objects
    *lines, last = exported(world, world.staff, "format=jsonl").split("\n")
    assert ([json.loads(line, parse_float=Decimal) for line in lines], last) == (objects, "")
    text = exported(world, world.staff, "format=csv")
    assert csv_rows(text) == [{name: as_csv(value) for name, value in row.items()} for row in wanted]


def test_plain_csv_is_what_programs_already_read(world):
    use(world.customer("acme"), at(1, 2), 0.5, workload="w", slurm_job_id=7)
    row = (
        "acme,main,w,gpu_seconds,1800,2024-01-02T00:00:00Z,2024-01-02T00:30:00Z,,hq,7,flexible,h100,,,,false"
    )
    assert exported(world, world.staff, "format=csv") == f"{HEADER}{row}\r\n"


def test_an_empty_export_is_still_a_file_of_its_format(world):
    texts = [exported(world, world.staff, f"format={name}") for name in ("csv", "json", "jsonl")]
    assert texts == [HEADER, "[]\n", ""]


@pytest.mark.parametrize(
    ("group", "costs"),
    [
        ("tenant", {"acme": 1625.5}),
        ("project", {"": 1588, "main": 16.5, "other": 21}),
        ("user", {"": 1588, "ann@acme.example": 4.5, "bob@acme.example": 6, "cy@acme.example": 27}),
        ("cluster", {"": 1589.5, "hq": 24, "campus": 12}),
        ("model", {"": 100, "h100": 1512, "l40s": 12, "chat": 1.5}),
        ("institution", {"": 1588, "north": 10.5, "south": 27}),
    ],
)
def test_each_grouping_shares_out_the_invoice(world, acme, group, costs):
    rows = json_rows(world, acme.billing, f"group_by={group}")
    assert sums(rows, group) == costs
    assert sums(rows, "meter", "quantity") == {
        "gpu_seconds": 12 * 3600,
        "input_tokens": 3_000_000,
        "reserved_gpu_seconds": 744 * 3600,
        "fee_months": 1,
    }
    with scopes_disabled():
        assert sums(rows, "currency") == {"EUR": invoice_for(world, acme, JANUARY).subtotal}


def test_a_partner_accounts_for_its_own_members_across_shared_projects(world, acme):
    rows = json_rows(world, acme.billing, "institution=north&group_by=project")
    assert sums(rows, "project") == {"main": 4.5, "other": 6}
    each = json_rows(world, acme.billing, "institution=south")
    assert sums(each, "project", "quantity") == {"main": 4 * 3600, "other": 5 * 3600}


@pytest.mark.parametrize("query", ["group_by=user", f"group_by={','.join(GROUPS)}"])
def test_no_cent_is_lost_in_sharing_a_line(world, query):
    acme = world.customer("acme", **PRICES)
    for name in "abc":
        use(acme, at(1, 2), quantity=400, user=name)
    assert sorted(str(row["cost"]) for row in json_rows(world, acme.owner, query)) == ["0.33", "0.33", "0.34"]


def test_the_costs_of_a_months_parts_sum_to_the_months(world, acme):
    parts = ("from=2024-01-01&to=2024-01-04T01:20:07Z", "from=2024-01-04T01:20:07Z&to=2024-02-01")
    total = sum(row["cost"] for part in parts for row in json_rows(world, acme.owner, "group_by=user", part))
    assert total == pytest.approx(Decimal("1625.5"), abs=Decimal("0.0001"))


def test_usage_that_no_contract_covers_is_listed_without_a_cost(world):
    use(world.customer("acme", contract=False), at(1, 2))
    (row,) = json_rows(world, world.staff, "group_by=tenant")
    assert (row["quantity"], row["cost"], row["currency"]) == (3600, None, None)


def test_members_get_only_their_projects_and_no_money(world, acme):
    use(world.customer("globex", **PRICES), at(1, 2))
    for query in ("", "group_by=tenant", "group_by=user,institution"):
        rows = json_rows(world, acme.member, query)
        assert sums(rows, "meter", "quantity") == {"gpu_seconds": 5 * 3600, "input_tokens": 3_000_000}
        assert not {"cost", "currency"} & set(rows[0])
        assert json_rows(world, acme.member, f"{query}&project=other") == []
    assert "cost" not in exported(world, acme.admin, "group_by=project&format=csv")
    assert world.api(acme.admin).get(f"/api/v1/usage/?{JANUARY_QUERY}&format=focus").status_code == 403
    assert "globex" not in exported(world, acme.owner, "format=focus")
    assert set(sums(json_rows(world, acme.owner, "group_by=tenant"), "tenant")) == {"acme"}
    assert set(sums(json_rows(world, world.staff, "group_by=tenant"), "tenant")) == {"acme", "globex"}


@pytest.mark.parametrize("dialect", Dialect)
def test_a_name_that_is_a_formula_stays_text_in_every_csv(world, dialect):
    acme, names = world.customer("acme", **PRICES), ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1+1", "\r=1+1"]
    for day, name in enumerate(names, 1):
        use(acme, at(1, day), project=name, workload=name, user=name, institution=name)
    for query, columns in (
        ("format=csv", ["project", "workload", "user", "institution"]),
        ("format=csv&group_by=project,user,institution", ["project", "user", "institution"]),
        ("format=focus&group_by=user", ["SubAccountName", "x_User"]),
    ):
        rows = csv_rows(exported(world, acme.owner, f"{query}&dialect={dialect}"), dialect.separator)
        for column in columns:
            assert {row[column] for row in rows} == {f"'{name}" for name in names}
        assert not {cell for row in rows for cell in row.values()} & set(names)
    assert [row["project"] for row in json_rows(world, acme.owner)] == names


@pytest.mark.parametrize("query", ["format=csv", "format=csv&group_by=user"])
@pytest.mark.parametrize(
    ("dialect", "begins", "cells"),
    [
        ("plain", "tenant,", ",-1.5,"),
        ("excel", f"{BOM}tenant,", ",-1.5,"),
        ("excel-semicolon", f"{BOM}tenant;", ";-1,5;"),
    ],
)
def test_excel_gets_a_byte_order_mark_and_its_regions_separators(world, query, dialect, begins, cells):
    acme = world.customer("acme")
    use(acme, at(1, 2), quantity=Decimal("-1.5"), user="zoë; a.b")
    text = exported(world, acme.member, f"{query}&dialect={dialect}")
    assert (text.startswith(begins), cells in text, text.count("\r\n")) == (True, True, 2)
    assert [row["user"] for row in csv_rows(text, begins[-1])] == ["zoë; a.b"]


def test_groups_come_as_json_lines_too(world, acme):
    lines = exported(world, acme.owner, "format=jsonl&group_by=user").splitlines()
    assert [json.loads(line) for line in lines] == json_rows(world, acme.owner, "group_by=user")


@pytest.mark.parametrize(
    ("query", "message"),
    [("group_by=colour", "can't be grouped by 'colour'"), ("format=jsonl&dialect=excel", "has no dialects")],
)
def test_a_request_that_makes_no_sense_is_explained(world, query, message):
    response = world.api(world.staff).get(f"/api/v1/usage/?{JANUARY_QUERY}&{query}")
    assert (response.status_code, message in response.json()["error"]["message"]) == (400, True)


def test_a_reader_that_stops_early_frees_the_connection(committed, world, acme, unscoped, monkeypatch):
    monkeypatch.setattr(runs, "ROWS_A_PIECE", 1)
    pieces = export(world.staff, Selection(Period(at(1, 1), at(2, 1))), Format.JSONL, Dialect.PLAIN).pieces
    assert json.loads(next(pieces))["user"] == "ann@acme.example"
    pieces.close()
    assert (connection.in_atomic_block, UsageRow.objects.count()) == (False, 5)


def test_the_portal_downloads_what_its_form_offers(world, acme, settings):
    billing, member = signed_in(acme.billing), signed_in(acme.member)
    assert "FOCUS" in words(billing.get(f"/usage/?{DAYS}"))
    assert "FOCUS" not in words(member.get(f"/usage/?{DAYS}"))
    assert member.get(f"/usage/export/?{DAYS}&format=focus").status_code == 403
    for choice, name, begins in (
        ("csv", "usage-acme-2024-01-01-2024-01-31.csv", f"{BOM}tenant,"),
        ("csv-semicolon", ".csv", f"{BOM}tenant;"),
        ("csv-plain", ".csv", HEADER),
        ("json", ".json", "[{"),
        ("jsonl", ".jsonl", "{"),
        ("focus", "focus-acme-2024-01-01-2024-01-31.csv", "BillingAccountId,"),
    ):
        response = billing.get(f"/usage/export/?{DAYS}&format={choice}")
        assert response["Content-Disposition"].endswith(f'{name}"')
        assert body(response).startswith(begins)

    settings.BILLING_ZONE = ZoneInfo("Europe/Berlin")  # whose January ends an hour sooner
    text = body(billing.get(f"/usage/export/?{DAYS}&format=json&group_by=project&institution=south"))
    assert sums(json.loads(text), "project") == {"main": 12, "other": 12}


def test_the_command_prints_for_programs_and_saves_for_excel(command_of, acme, tmp_path):
    run, file = command_of(acme.billing), tmp_path / "january.csv"
    assert run(f"{COMMAND} --tenant acme --project other --format csv").startswith(HEADER.rstrip())
    assert len(run(f"{COMMAND} --json")) == len(run(f"{COMMAND} --format jsonl").splitlines()) == 5
    rows = run(f"{COMMAND} --group-by institution,user --group-by project --institution south --json")
    assert [(row["user"], row["project"], row["cost"]) for row in rows] == [
        ("cy@acme.example", "main", 12),
        ("cy@acme.example", "other", 15),
    ]
    assert sums(run(f"{COMMAND} --format focus --json"), "BillingAccountId", "BilledCost") == {"acme": 1625.5}

    assert run(f"{COMMAND} --json --output", file) == {"file": str(file), "bytes": file.stat().st_size}
    saved = file.read_bytes()
    assert saved.startswith(f"{BOM}{HEADER}".encode())
    assert "can't be grouped" in run(f"{COMMAND} --group-by colour --output", file, fails=True)
    assert "can't be written" in run(f"{COMMAND} --output", tmp_path / "none/a.csv", fails=True)
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], saved)
