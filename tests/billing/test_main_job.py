"""From jobs on real Slurm to an invoice that agrees with its accounting."""

from collections import Counter
from datetime import UTC, timedelta
from decimal import Decimal
from types import SimpleNamespace

from django.utils import timezone

from billing.actions import closing
from billing.actions.levels import add_level
from billing.models.levels import ServiceLevel
from billing.rating.periods import month_of
from billing.reading.tracing import trace
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from scheduling.models import Workload
from tenants.actions.contracts import Rate
from tests.support.calls import book_call
from tests.support.configs import SMOLLM2
from tests.support.money import FEBRUARY, JANUARY, MARCH, PRICES, at, invoice_for


def test_each_line_of_an_invoice_is_what_sacct_says_of_its_jobs(lab, monkeypatch):
    a_second = (Rate("h100", "flexible", Decimal(3600)), Rate("default", "reclaimable", Decimal(360)))
    acme = lab.customer(prices=a_second)
    acme.submit(command="sleep 2", gpus=2, gpu_model="h100")
    acme.submit(command="sleep 1", gpus=1, gpu_model="a100", tier="reclaimable", array="1-2")
    lab.sbatch(acme, "--gres=gpu:h100:3", command="sleep 1")
    lab.until(lambda: Workload.objects.filter(state="succeeded").count() == 3, "the jobs to end")

    now = timezone.now()
    monkeypatch.setattr(closing, "timezone", SimpleNamespace(now=lambda: now + timedelta(days=32)))
    invoice = invoice_for(lab, acme, month_of(now, UTC))
    accounted, owed = Counter(), 0
    for row in lab.run(
        "sacct", "-aXnP", "-A", acme.account, "-o", "JobIDRaw,ElapsedRaw,AllocTRES,QOS%99"
    ).splitlines():
        job, seconds, tres, qos = row.split("|")
        accounted[int(job)] = int(seconds) * int(
            dict(item.split("=") for item in tres.split(","))["gres/gpu"]
        )
        owed += accounted[int(job)] * Decimal("0.1" if "reclaimable" in qos else 1)
    traced = {run["slurm_job_id"]: run["metered"] for line in invoice.lines.all() for run in trace(line)}
    assert (traced, len(traced), invoice.total) == (accounted, 4, owed)


def test_a_missed_service_level_is_credited_once_and_taken_back_if_late_records_clear_it(world, unscoped):
    acme = world.customer("acme", **PRICES)
    add_level(
        world.staff,
        acme.contract,
        "endpoint_availability",
        "",
        objective=Decimal(75),
        credit_percent=Decimal(25),
    )
    ServiceLevel.objects.update(since=JANUARY)
    key, _ = create_key(acme.member, acme.project)
    model = create_model(world.staff, "shared", source="org/small", config=SMOLLM2)
    book_call(key, model, 0, 10**7, at=at(1, 5))
    book_call(key, model, 0, 0, at=at(1, 6), outcome="unserved")
    assert [line.amount for line in invoice_for(world, acme, JANUARY).lines.all()] == [20, -5]
    for _ in range(2):
        book_call(key, model, 0, 10**6, at=at(1, 7))
    assert [line.amount for line in invoice_for(world, acme, FEBRUARY).lines.all()] == [4, 5]
    assert invoice_for(world, acme, MARCH).total == 0
