"""The staff's report, against figures that are worked out here."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from billing.models.reports import Capacity
from billing.reports.capacity import record_capacity
from billing.reports.charts import chart
from billing.reports.report import draw_up
from billing.reports.scope import whole_day
from federation.models import Node
from inference.actions.endpoints import create_model
from inference.actions.house import lodge
from scheduling.actions.contracts import sign_contract
from scheduling.actions.reserving import book_reservation
from tenants.actions.contracts import Rate
from tenants.errors import Conflict
from tenants.models import Contract, TermsVersion, UsageRow
from tests.support.calls import add_replica
from tests.support.configs import SMOLLM2
from tests.support.pages import visitor
from tests.support.world import terms

START, HOUR, DAY = datetime(2024, 2, 28, tzinfo=UTC), timedelta(hours=1), timedelta(days=1)
TWO_DAYS = {"from": "2024-02-28", "to": "2024-03-01"}


def use(tenant, quantity, since, until, meter="gpu_seconds", **columns):
    times = {"start": START + since * HOUR, "end": START + until * HOUR}
    key = str(UsageRow.objects.count())
    UsageRow.objects.create(
        key=key, tenant=tenant, project="main", meter=meter, quantity=quantity, **times, **columns
    )


@pytest.fixture
def busy(world, unscoped):
    """40 GPUs, of which 8 h100 leave at noon on the second day."""
    rates = {"guaranteed": 2, "flexible": 3, "reclaimable": 1}
    prices = tuple(Rate("default", tier, Decimal(price)) for tier, price in rates.items())
    acme = world.customer("acme", reserved={"h100": 10}, prices=prices)
    version = TermsVersion.objects.get()
    version.prices.append(["output_tokens", "small", "4", None])
    version.save()
    record_capacity(START + HOUR)
    record_capacity(START + 2 * HOUR)
    Node.objects.filter(name="campus-h100-1").delete()
    record_capacity(START + 36 * HOUR)
    hq, campus = {"cluster": "hq", "gpu_model": "h100"}, {"cluster": "campus", "gpu_model": "l40s"}
    use(acme.tenant, 8 * 36 * 3600, -6, 30, tier="guaranteed", **hq)
    use(acme.tenant, 4 * 10 * 3600, 20, 30, tier="reclaimable", **campus)
    use(acme.tenant, 2 * 5 * 3600, 1, 6, tier="flexible", **hq)
    use(acme.tenant, 2 * 3600, 5, 6, "refunded_gpu_seconds", tier="flexible", **hq)
    use(acme.tenant, 3_000_000, 7, 7, "output_tokens", model="small")
    model = create_model(world.staff, "small", source="org/small", config=SMOLLM2)
    for hours, place in ((1, hq), (3, campus)):
        replica = add_replica(model, acme.submit())
        use(lodge(model)[0].tenant, hours * 3600, 0, hours, tier="reclaimable", workload=replica.pk, **place)
    return acme


def test_capacity_revenue_and_spare_earnings_add_up_and_narrow(world, busy):
    api = world.api(world.staff)
    report = api.get("/api/v1/report/", TWO_DAYS).json()
    assert Capacity.objects.count() == 4
    assert [[day[name] for name in ("capacity", "sold", "allocated", "idle")] for day in report["days"]] == [
        [960, 240, 192 + 16 + 10 + 4, 738],
        [864, 240, 48 + 24, 792],
    ]
    assert report["total"]["utilisation"] == round(100 * 294 / 1824, 3)
    assert [(row["gpu_model"], row["total"]) for row in report["revenue"]] == [
        ("h100", "984.00"),
        ("l40s", "40.00"),
    ]
    assert [(row["name"], row["gpu_hours"], row["earned"]) for row in report["reclaimable"]] == [
        ("l40s", 40, {"EUR": "40.00"})
    ]
    (shared,) = report["shared_models"]
    assert (shared["gpu_hours"], shared["output_tokens"], shared["per_gpu_hour"]) == (
        4,
        3_000_000,
        {"EUR": "3.00"},
    )

    for narrowed in ({"cluster": "campus"}, {"gpu_model": "l40s"}):
        part = api.get("/api/v1/report/", TWO_DAYS | narrowed).json()
        assert [row["total"] for row in part["revenue"]] == ["40.00"]
        assert (part["total"]["allocated"], part["shared_models"][0]["earned"]) == (43, {"EUR": "9.00"})
    assert api.get("/api/v1/report/", TWO_DAYS | {"cluster": "hq"}).json()["revenue"] == report["revenue"][:1]
    for wrong in ({"to": "0001-01-01"}, {"from": "9999-12-31"}, {"from": "2001-01-01"}, {"cluster": "moon"}):
        assert api.get("/api/v1/report/", wrong).status_code == 400
    assert world.api(busy.owner).get("/api/v1/report/").status_code == 403


def test_the_page_draws_the_figures_and_keeps_a_target(world, busy):
    staff, url = visitor("localhost", world.staff.user), "/admin/reports/?first=2024-02-28&last=2024-02-29"
    assert "53.9 points under target" in staff.get(url).text
    page = staff.post(url, {"percent": "12.5"}, follow=True).text
    assert [words for words in ("3.6 points over", "1,024.00 EUR", "52.00 EUR") if words not in page] == []
    assert "not saved" in staff.post(url, {"percent": "NaN"}, follow=True).text
    assert world.api(world.staff).get("/api/v1/report/target/").json() == {"percent": "12.5"}
    assert "must start before it ends" in staff.get("/admin/reports/?first=2024-03-01&last=2024-02-01").text


def test_what_is_left_to_sell_is_exactly_what_a_contract_gets(world, unscoped):
    midnight = whole_day(timezone.now().date()).start
    acme = world.customer("acme", reserved={"h100": 5}, ends=midnight + 6 * DAY + HOUR)
    sign_contract(world.staff, acme.tenant, terms("C-2", reserved={"h100": 3}, starts=midnight + 2 * DAY))
    times = {"starts": midnight + 3 * DAY + HOUR, "ends": midnight + 4 * DAY}
    book_reservation(world.staff, acme.project, gpus=8, gpu_model="h100", **times)
    runs = draw_up(world.staff, gpu_model="h100", ahead=10).unsold
    assert [((run.last - run.first).days + 1, run.gpus) for run in runs] == [
        (2, 19),
        (1, 16),
        (1, 8),
        (3, 16),
        (3, 21),
    ]
    for run in runs:
        day = whole_day(run.last)
        with pytest.raises(Conflict):
            sign_contract(
                world.staff,
                acme.tenant,
                terms("X", reserved={"h100": run.gpus + 1}, starts=day.start, ends=day.end),
            )
        sign_contract(
            world.staff, acme.tenant, terms("X", reserved={"h100": run.gpus}, starts=day.start, ends=day.end)
        )
        Contract.objects.filter(reference="X").delete()


def test_a_chart_stacks_its_layers_under_a_round_top():
    drawn = chart(date(2024, 1, 1), {"low": [10, 10, 20], "high": [20, 0, 17]}, {})
    assert drawn.ticks == ["40", "30", "20", "10", "0"]
    assert drawn.areas == [("high", "M0 25H1V75H2V7.5H3V100H0Z"), ("low", "M0 75H2V50H3V100H0Z")]
