import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tenants.ledger import usage_between
from tenants.models import UsageRow

NOON = datetime(2030, 6, 1, 12, tzinfo=UTC)
DAY = "from=2030-06-01&to=2030-06-02"


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def record(customer, key, start, end, gpus=2, **fields):
    fields = {"project": "main", "source": key, "workload": key, "meter": "gpu_seconds"} | fields
    quantity = gpus * (end - start)
    UsageRow.objects.create(
        key=key, tenant=customer.tenant, quantity=quantity, start=at(start), end=at(end), **fields
    )


@async_to_sync
async def body(response):
    return b"".join([piece async for piece in response]).decode()


def export(world, actor, query=DAY):
    response = world.api(actor).get(f"/api/v1/usage/?{query}")
    assert response.status_code == 200, response.content
    return body(response)


def test_people_export_what_their_role_lets_them_see(world):
    acme, globex = world.customer("acme"), world.customer("globex")
    record(acme, "mine", 0, 10)
    record(acme, "other-project", 1, 10, project="other")
    record(globex, "theirs", 2, 10)

    def seen(actor, query=DAY):
        return [row["workload"] for row in json.loads(export(world, actor, query))]

    assert seen(acme.viewer) == ["mine"]
    assert seen(acme.billing) == seen(world.staff, f"{DAY}&tenant=acme") == ["mine", "other-project"]
    assert seen(world.staff) == ["mine", "other-project", "theirs"]
    assert world.api(acme.owner).get(f"/api/v1/usage/?{DAY}&tenant=globex").status_code == 404


def test_a_row_that_crosses_the_period_is_cut_there(world):
    acme = world.customer("acme")
    record(acme, "w", 0, 100, gpus=3)
    (row,) = json.loads(export(world, acme.owner, "from=2030-06-01T14:00:10%2B02:00&to=2030-06-01T12:00:17Z"))
    assert (row["quantity"], row["start"], row["end"]) == (21, "2030-06-01T12:00:10Z", "2030-06-01T12:00:17Z")
    assert json.loads(export(world, acme.owner, "from=2030-06-01T12:01:40Z&to=2031-01-01")) == []


def test_text_in_a_csv_is_never_a_formula(world):
    acme = world.customer("acme")
    record(acme, "w", 0, 500, user="=1+1@acme.example")
    (row,) = csv.DictReader(io.StringIO(export(world, acme.owner, f"{DAY}&format=csv")))
    assert (row["user"], row["quantity"]) == ("'=1+1@acme.example", "1000")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("to=2030-01-01", "from: This field is required."),
        ("from=1/2/2030&to=2031-01-01", "from: Write a date or a time"),
        ("from=0001-01-01T00:00:00%2B14:00&to=2031-01-01", "from: Write a date or a time"),
        ("from=2031-01-01&to=2030-01-01", "The period is empty"),
    ],
)
def test_a_bad_period_is_explained(world, query, message):
    assert message in world.api(world.staff).get(f"/api/v1/usage/?{query}").json()["error"]["message"]


def test_cutting_a_period_anywhere_keeps_the_total(world, unscoped):
    acme = world.customer("acme")
    spans = st.tuples(st.integers(0, 50), st.integers(1, 50), st.integers(1, 8))

    @settings(
        derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=HealthCheck
    )
    @given(st.lists(spans, max_size=5), st.integers(1, 99))
    def check(runs, cut):
        with transaction.atomic():
            for number, (start, seconds, gpus) in enumerate(runs):
                record(acme, str(number), start, start + seconds, gpus)
            parts = (usage_between(UsageRow.objects.all(), at(a), at(b)) for a, b in ((0, cut), (cut, 100)))
            assert sum(row.quantity for part in parts for row in part) == sum(s * g for _, s, g in runs)
            transaction.set_rollback(True)

    check()
