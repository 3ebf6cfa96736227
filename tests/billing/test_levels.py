"""Service levels: what is recorded, what a month comes to, and who is told."""

import secrets
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
from django.utils import timezone

from billing.actions.levels import add_level, change_level, remove_level
from billing.levels.alerts import send_alerts
from billing.levels.budget import Budget, Count
from billing.levels.outages import record_outages
from billing.levels.results import all_levels, results_of, this_month
from billing.levels.waits import record_waits
from billing.models.levels import LastLook, Outage, ServiceLevel, Wait
from billing.rating.charges import Kind
from billing.reading.breaches import breaches_in
from billing.tasks.levels import record_events
from federation.models import Cluster, Node
from inference.actions.booking import book_calls
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.gateway.records import Record
from portal.sitefile.applying import apply_site
from scheduling.actions.quotas import set_quota
from scheduling.actions.reserving import book_maintenance
from scheduling.models import Attempt, Commitment, Workload
from tenants.errors import Refused
from tenants.models import AuditEntry, Halt, Letter
from tests.support.configs import SMOLLM2
from tests.support.pages import visitor
from tests.support.rows import end, lose, run, send
from tests.support.world import FAR_OFF

FEBRUARY, MARCH = date(2024, 2, 1), date(2024, 3, 1)
LEAP_NIGHT = datetime(2024, 3, 1, tzinfo=UTC)
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def promise(world, customer, indicator, objective, subject="", **terms):
    """As if it had been set in February 2024."""
    terms = {
        name: Decimal(value)
        for name, value in {"objective": objective, "credit_percent": 10, **terms}.items()
    }
    level = add_level(world.staff, customer.contract, indicator, subject, **terms)
    ServiceLevel.objects.update(since=FEBRUARY)
    return level


def counted(level, month):
    (result,) = results_of(all_levels().filter(pk=level.pk), month)
    return result.budget.month.total, result.budget.month.bad


@pytest.mark.parametrize(
    ("objective", "month", "hour", "health"),
    [
        ("99.9", (0, 0), (0, 0), "unmeasured"),
        ("99.9", (1000, 1), (0, 0), "met"),
        ("99.9", (999, 1), (0, 0), "spent"),
        ("99", (10, 1, 710), (1, 1), "burning"),  # the rest of the month can still make up for it
        ("99", (10_000, 14), (100, 14), "met"),
        ("99", (10_000, 15), (100, 15), "burning"),
        ("99", (10_000, 1), (1, 1), "met"),
        ("90", (1000, 5), (10, 5), "burning"),
    ],
)
def test_a_budget_is_spent_only_past_its_objective_and_burns_at_a_pace_that_matters(
    objective, month, hour, health
):
    budget = Budget(Fraction(objective), Count(*map(Fraction, month)), Count(*map(Fraction, hour)))
    assert budget.health == health
    assert (budget.used > 100) == (budget.left < 0) == (health == "spent")


def clocks():
    """The workloads whose wait counts against the operator."""
    record_waits(timezone.now())
    return set(Wait.objects.filter(until=None, since__isnull=False).values_list("workload", flat=True))


def test_work_waits_on_the_operator_only_while_nothing_of_its_tenants_holds_it(world, unscoped):
    acme = world.customer("acme", reserved={"a100": 8})
    assert clocks() == set()
    Node.objects.filter(gpu_model="a100").update(state="down")
    first, second = (acme.submit(tier="guaranteed", gpus=6) for _ in range(2))
    acme.submit(tier="flexible")
    acme.submit(script=f"#!/bin/sh\n#SBATCH --gpus=1 -d afterok:{first.pk}\ntrue", tier="guaranteed")
    assert clocks() == {first.pk}
    assert Wait.objects.get(workload=first).since == first.created_at

    run(first, ago=timedelta())
    assert clocks() == set()
    assert Wait.objects.get(workload=first).started
    end(first, "error")
    assert clocks() == {second.pk}
    Halt.objects.create(tenant=acme.tenant, reason="Spent.", until=FAR_OFF)
    assert clocks() == set()
    Halt.objects.all().delete()
    assert clocks() == {second.pk}
    hq = Cluster.objects.get(name="hq")
    window = book_maintenance(
        world.staff, hq, ends=timezone.now() + HOUR, force=True, reason="Firmware", nodes="hq-a100-1"
    )
    assert clocks() == set()
    window.delete()
    assert clocks() == {second.pk}
    set_quota(world.staff, acme.project, 2)
    assert clocks() == set()
    assert not Wait.objects.filter(workload=second, started=True).exists()


def test_plain_sbatch_jobs_lost_clusters_and_absent_workers_all_count(world, unscoped):
    acme = world.customer("acme", reserved={"a100": 8})
    level = promise(world, acme, "start_time", 90, threshold_seconds=60)
    LastLook.objects.create(at=timezone.now() - 3 * HOUR)
    slow, direct, held = (acme.submit(tier="guaranteed", failover="never") for _ in range(3))
    Workload.objects.filter(pk=slow.pk).update(created_at=timezone.now() - 2 * MINUTE)
    Workload.objects.filter(pk__in=[direct.pk, held.pk]).update(origin="direct")
    run(slow, ago=timedelta())
    send(direct)
    Attempt.objects.filter(pk=send(held).pk).update(waiting=0)
    assert clocks() == {direct.pk}
    lose("hq")
    assert clocks() == {direct.pk}
    wait = Wait.objects.get(workload=slow)
    assert (wait.started, wait.until - wait.since > MINUTE) == (True, True)
    assert counted(level, (wait.since + MINUTE).date().replace(day=1)) == (1, 1)


def test_a_start_is_late_in_the_month_when_it_passes_the_threshold(world, unscoped):
    acme = world.customer("acme", reserved={"a100": 8})
    level, job = promise(world, acme, "start_time", 90, threshold_seconds=600), acme.submit()
    for since, until, started in [
        (-60, -50, True),
        (-60, -55, False),
        (-11, None, False),
        (-9, 5, True),
        (-5, 1, True),
    ]:
        times = {"since": LEAP_NIGHT + since * MINUTE, "until": until and LEAP_NIGHT + until * MINUTE}
        Wait.objects.create(tenant=acme.tenant, workload=job, gpu_model="a100", started=started, **times)
    assert (counted(level, FEBRUARY), counted(level, MARCH)) == ((2, 1), (2, 1))


def missing():
    record_outages(timezone.now())
    return {row.contract.tenant.slug: row.gpus for row in Outage.objects.filter(until=None)}


def test_a_shortfall_is_shared_and_spares_maintenance_and_stand_ins(world, unscoped):
    acme, _ = world.customer("acme", reserved={"h100": 9}), world.customer("bolt", reserved={"h100": 3})
    hq = Cluster.objects.get(name="hq")
    Commitment.objects.update(cluster=hq)
    assert missing() == {}
    Node.objects.filter(name="hq-h100-1").update(state="down")
    assert missing() == missing() == {"acme": 3, "bolt": 1}
    assert Outage.objects.count() == 2
    Node.objects.filter(name="hq-h100-1").update(state="draining", busy=[0, 1])
    assert missing() == {"acme": 1.5, "bolt": 0.5}
    window = book_maintenance(
        world.staff, hq, ends=timezone.now() + HOUR, force=True, reason="Fans", nodes="hq-h100-1"
    )
    assert missing() == {}
    window.delete()
    acme.submit(gpus=4, tier="guaranteed")
    lose("hq")
    record_events()
    assert missing() == {"acme": 5, "bolt": 3}


def test_a_breach_earns_a_credit_that_later_changes_leave_alone(world, unscoped, django_assert_num_queries):
    acme = world.customer("acme", reserved={"h100": 8, "a100": 2})
    tenants = [acme.tenant.pk]
    with django_assert_num_queries(1):
        assert breaches_in(FEBRUARY, tenants) == {}
    level = promise(world, acme, "gpu_availability", "99.5", "h100")
    for model in ("h100", "a100"):
        times = {"since": LEAP_NIGHT - 7 * HOUR, "until": LEAP_NIGHT + 2 * HOUR}
        Outage.objects.create(contract=acme.contract, cluster="hq", gpu_model=model, gpus=4, **times)
    assert (counted(level, FEBRUARY), counted(level, MARCH)) == ((8 * 29 * 24, 28), (8 * 31 * 24, 8))
    (breach,) = (found := breaches_in(FEBRUARY, tenants))[acme.tenant.pk]
    assert (breach.percent, breach.kinds, breach.subject) == (10, {Kind.RESERVED}, "h100")
    assert breach.description == "Availability of reserved GPUs: h100, 2024-02: 99.4971%, against 99.5%"
    assert breaches_in(MARCH, tenants) == breaches_in(date(2024, 1, 1), tenants) == {}
    change_level(world.staff, level, objective=Decimal(50))
    change_level(world.staff, level, credit_percent=Decimal(1))
    remove_level(world.staff, level)
    assert breaches_in(FEBRUARY, tenants) == found
    assert results_of(all_levels(), this_month()) == []


def test_calls_count_without_the_clients_faults_and_each_alert_goes_once(world, unscoped, monkeypatch):
    now = LEAP_NIGHT + 100 * HOUR
    acme, bolt = world.customer("acme"), world.customer("bolt")
    model = create_model(world.staff, "small", source="org/small", config=SMOLLM2, tenants=[acme.tenant])
    keys = {c: create_key(c.member, c.project, name="k")[0] for c in (acme, bolt)}
    up = promise(world, acme, "endpoint_availability", 90, "small")
    quick = promise(world, acme, "endpoint_latency", 50, threshold_seconds="0.5")
    monkeypatch.setattr(timezone, "now", lambda: now)

    def call(times, outcome, first_byte=None, ago=MINUTE, streamed=True, by=acme):
        who = (by.project.pk, keys[by].pk, model.pk, (now - ago).timestamp(), 900, first_byte, outcome)
        book_calls(Record(secrets.token_hex(8), *who, 5, 5, 0, False, streamed) for _ in range(times))

    call(30, "answered", 500, ago=5 * HOUR)
    call(3, "answered", 501, ago=5 * HOUR)
    call(4, "answered", 900, ago=5 * HOUR, streamed=False)
    call(9, "rejected")
    call(9, "abandoned")
    call(9, "unserved", by=bolt)
    call(3, "unserved")
    assert (counted(up, MARCH), counted(quick, MARCH)) == ((40, 3), (33, 3))
    Letter.objects.all().delete()
    for _ in range(2):
        send_alerts(thorough=False)
    call(2, "broken")
    for thorough in (False, True):
        send_alerts(thorough=thorough)
    assert [(letter.recipients, letter.subject) for letter in Letter.objects.order_by("pk")] == [
        (to, f"{prefix}Endpoint availability: small: the error budget {news}")
        for news in ("is burning fast", "is spent")
        for to, prefix in (
            (["billing@acme.example", "owner@acme.example"], ""),
            (["staff@operator.example"], "acme: "),
        )
    ]
    assert AuditEntry.objects.filter(action__in=["service_level.burning", "service_level.spent"]).count() == 2
    (breach,) = breaches_in(MARCH, [acme.tenant.pk, bolt.tenant.pk])[acme.tenant.pk]
    assert (breach.subject, Kind.OUTPUT_TOKENS in breach.kinds) == ("small", True)


def test_staff_set_levels_and_only_those_who_see_money_read_them(world):
    acme, bolt = world.customer("acme", reserved={"h100": 8}), world.customer("bolt")
    staff, url = world.api(world.staff), "/api/v1/service-levels/"
    asked = {"tenant": "acme", "contract": "C-1", "indicator": "gpu_availability", "objective": "99.5"}
    for wrong, words in [
        ({"objective": "100"}, "99.9999"),
        ({"subject": "h10"}, "The choices are: h100"),
        ({"indicator": "start_time"}, "needs a threshold"),
        ({"threshold_seconds": 5}, "has no threshold"),
        ({"tenant": "bolt"}, "reserves no GPUs"),
    ]:
        answer = staff.post(url, asked | wrong)
        assert (answer.status_code, words in answer.text) == (400, True), answer.text
    one = f"{url}{staff.post(url, asked).json()['id']}/"
    assert staff.post(url, asked).status_code == 409
    assert staff.patch(one, {"credit_percent": "5"}).json()["credit_percent"] == "5.00"
    (row,) = world.api(acme.billing).get(url).json()["results"]
    assert (row["result"]["health"], row["result"]["attainment"]) == ("met", "100.0000")
    assert staff.get(one, {"month": "2021-01"}).json()["result"] is None
    assert staff.get(url, {"month": "9999-12"}).status_code == 400
    assert world.api(acme.owner).patch(one, {"objective": "99.9"}).status_code == 403
    assert world.api(bolt.owner).get(one).status_code == 404
    member = world.api(acme.member)
    assert {
        member.get(f"/api/v1/{path}/").status_code for path in ("service-levels", "waits", "outages")
    } == {403}
    assert visitor(acme.host, acme.member.user).get("/service-levels/").status_code == 403
    assert "against 99.5%" in visitor(acme.host, acme.billing.user).get("/service-levels/").text

    admin, pages = visitor("localhost", world.staff.user), "/admin/billing/servicelevel/"
    form = {"contract": acme.contract.pk, "indicator": "start_time", "objective": "95", "credit_percent": "0"}
    assert "needs a threshold" in admin.post(f"{pages}add/", form).text
    assert admin.post(f"{pages}add/", form | {"threshold_seconds": "300"}).status_code == 302
    assert (
        admin.post(f"{pages}{row['id']}/change/", {"objective": "98", "credit_percent": "5"}).status_code
        == 302
    )
    assert [words in admin.get(pages).text for words in ("95% within 300 s", "98%")] == [True, True]
    assert staff.delete(one).status_code == 204
    assert [row["indicator"] for row in staff.get(url).json()["results"]] == ["start_time"]


SITE = """
tenants:
  - slug: acme
    name: Acme
    contracts:
      - {reference: C-1, starts: 2020-01-01, ends: 2090-01-01, currency: EUR, reserved: {h100: 8},
         service_levels: [%s]}
"""


def test_a_site_file_states_all_of_a_contracts_levels(world, unscoped):
    def apply(*levels):
        return [
            c for c in apply_site(world.staff, (SITE % ", ".join(levels)).encode()).changes if "level" in c
        ]

    up = "{indicator: gpu_availability, subject: H100, objective: 99.9, credit_percent: 10}"
    start = "{indicator: start_time, objective: 95, threshold_seconds: 300}"
    assert len(apply(up, start)) == 2
    assert apply(up, start) == []
    assert apply(start.replace("300", "600")) == [
        "Update service level start_time in contract C-1 of acme: threshold_seconds",
        "Remove service level gpu_availability h100 in contract C-1 of acme",
    ]
    for wrong in ([up, up], [up.replace("99.9", "101")], [up.replace("H100", "a40")]):
        with pytest.raises(Refused, match="Line 7"):
            apply(*wrong)
