"""What tests of members look at, on either side."""

from dataclasses import replace
from datetime import timedelta

from django.db.models import Sum

from federation.models import Cluster
from federation.slurm.records import Job, JobState
from scheduling.models import Workload
from scheduling.site.metering import record_runs
from tenants.models import UsageRow
from tests.support.rows import fresh


def member():
    return Cluster.objects.get(name="partner")


def taken(site):
    with site:
        return list(Workload.objects.order_by("created_at"))


def sent(home, partner, customer, **fields):
    """A workload here, and what it is there."""
    workload = customer.submit(**{"gpu_model": "h100"} | fields)
    home.step(3)
    remote_id = workload.attempts.last().remote_id
    assert remote_id, fresh(workload).reason
    with partner:
        return workload, Workload.objects.get(pk=remote_id)


def meter(site, workload, seconds, *, ended=False, cpus=8):
    with site:
        attempt = workload.attempts.last()
        started = attempt.started_at.replace(microsecond=0)
        job = Job(id=7, state=JobState.RUNNING, started=started, elapsed_seconds=seconds, gpus=attempt.gpus)
        end = {"state": JobState.COMPLETED, "ended": started + timedelta(seconds=seconds)} if ended else {}
        record_runs(site.cluster, {attempt: [replace(job, cpus=cpus, **end)]}, live={7})


def ledger():
    return list(
        UsageRow.objects.values_list("tenant__slug", "cluster", "meter")
        .annotate(Sum("quantity"))
        .order_by("meter")
    )
