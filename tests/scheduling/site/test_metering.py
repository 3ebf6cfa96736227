from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from federation.models import Cluster
from federation.slurm.records import Job, JobState
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Attempt, Run, Workload
from scheduling.site.matching import match_jobs
from scheduling.site.metering import record_runs
from tenants.ledger import usage_between
from tenants.models import UsageRow
from tests.support.world import FAR_OFF, LONG_AGO


def exported(start=LONG_AGO, end=FAR_OFF):
    return list(usage_between(UsageRow.objects.all(), start, end))


def gpu_seconds_in_sacct(lab, customer):
    """Worked out apart from the driver."""
    total = Counter()
    columns = "--format=JobIDRaw,ElapsedRaw,AllocTRES"
    for line in lab.run("sacct", "-aXDnP", "-S", "2020-01-01", "-A", customer.account, columns).splitlines():
        job_id, seconds, tres = line.split("|")
        amounts = dict(item.split("=") for item in tres.split(",") if item)
        total[int(job_id)] += int(seconds) * int(amounts.get("gres/gpu", 0))
    return +total


def test_the_export_agrees_with_sacct_to_the_second(lab):
    acme = lab.customer(burst=24)
    requeued_id = lab.sbatch(
        acme, "--gres=gpu:h100:1", command='sleep 2; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600'
    )
    lab.sbatch(acme, "--gpus=3", "--job-name=a|b\nc", command="sleep 2")
    shrink = "sleep 2; scontrol update JobId=$SLURM_JOB_ID NumNodes=1; sleep 2"
    shrunk_id = lab.sbatch(acme, "--nodes=2", "--gres=gpu:h100:1", command=shrink)
    spread = acme.submit(command="sleep 2", nodes=2, gpus=4)
    acme.submit(command="sleep 1", gpus=2, array="1-3")
    cpu_only = acme.submit(command="sleep 1", gpus=0, cpus=4)
    endless = acme.submit(gpus=2)

    def so_far(workload):
        return sum(row.quantity for row in exported() if row.workload == workload.pk)

    requeued = lab.until(Workload.objects.filter(slurm_job_id=requeued_id).first, "the direct job")
    lab.until(lambda: so_far(endless) >= 4 and so_far(requeued), "the part so far of running jobs")
    lab.run("scontrol", "requeue", str(requeued_id))
    cancel_workload(acme.member, endless)
    lab.until(lambda: not Workload.objects.filter(ended_at=None).exists(), "everything to end")

    ledger = Counter()
    for row in exported():
        ledger[row.slurm_job_id] += row.quantity if row.meter == "gpu_seconds" else 0
    # sacct counts the time before the job shrank in both of its records.
    before, whole = map(int, lab.run("sacct", "-XDnP", "-o", "ElapsedRaw", "-j", str(shrunk_id)).split())
    assert ledger[shrunk_id] == 2 * before + (whole - before)
    ledger[shrunk_id] += before
    assert +ledger == gpu_seconds_in_sacct(lab, acme)
    assert (len(+ledger), Workload.objects.count()) == (8, 7)
    assert [run.state for run in Run.objects.filter(slurm_job_id=requeued_id)] == ["requeued", "completed"]
    (row,) = (row for row in exported() if row.workload == spread.pk)
    assert (row.quantity, row.gpu_model, row.tier) == (4 * (row.end - row.start).seconds, "h100", "flexible")
    (row,) = (row for row in exported() if row.workload == cpu_only.pk)
    assert (row.meter, row.quantity) == ("cpu_seconds", 4 * (row.end - row.start).seconds)
    before = UsageRow.objects.count()
    lab.step()
    assert UsageRow.objects.count() == before


MIDNIGHT = datetime(2028, 3, 1, tzinfo=UTC)
START = MIDNIGHT - timedelta(seconds=100)


@pytest.fixture
def deliver(world, unscoped):
    """Hand the meter one accounting record of a 4-GPU job that began 100 s before a month's end."""
    job = Job(
        id=7,
        account=world.customer("acme").account,
        state=JobState.RUNNING,
        gpus=4,
        started=START,
        submitted=START,
    )
    cluster = Cluster.objects.get(name="hq")

    def deliver(elapsed, *, ended=False, live=(7,), **fields):
        record = replace(job, elapsed_seconds=elapsed, **fields)
        if ended:
            end = record.started + timedelta(seconds=elapsed + record.suspended_seconds)
            record = replace(record, state=JobState.COMPLETED if ended is True else ended, ended=end)
        record_runs(cluster, match_jobs(cluster, [record]), live)

    return deliver


def test_each_month_gets_its_own_part(deliver):
    for elapsed in (30, 130):
        deliver(elapsed)
    deliver(250, ended=True)
    (february,), (march,) = exported(end=MIDNIGHT), exported(start=MIDNIGHT)
    assert (february.quantity, february.start, february.end) == (400, START, MIDNIGHT)
    assert (march.quantity, march.start, march.end) == (600, MIDNIGHT, MIDNIGHT + timedelta(seconds=150))


def test_time_recorded_after_a_job_had_ended_is_taken_back_by_a_new_row(deliver):
    deliver(160)
    deliver(90, ended=True)
    assert sorted(UsageRow.objects.values_list("quantity", flat=True)) == [-280, 640]
    (row,) = exported()
    assert (row.quantity, row.end) == (360, START + timedelta(seconds=90))
    assert exported(start=MIDNIGHT) == []


def test_records_that_come_twice_or_out_of_order_change_nothing(deliver):
    for elapsed, ended in ((50, False), (20, False), (80, True), (80, True), (300, False)):
        deliver(elapsed, ended=ended)
    assert [row.quantity for row in exported()] == [320]


def test_time_spent_suspended_is_not_metered(deliver):
    deliver(50)
    deliver(50, suspended_seconds=200)
    deliver(60, suspended_seconds=200, ended=True)
    assert [row.quantity for row in exported()] == [240]


def test_a_job_that_runs_only_in_accounting_is_not_metered_for_ever(deliver):
    deliver(50)
    deliver(5000, live=())
    assert [row.quantity for row in exported()] == [200]


def meters():
    return Counter({row.meter: row.quantity for row in exported()})


@pytest.mark.parametrize(("kind", "refunded"), [("training", 1000), ("notebook", 0)])
def test_time_lost_to_a_node_failure_is_given_back_once(deliver, kind, refunded):
    deliver(130)
    Workload.objects.update(kind=kind)
    for _ in range(2):
        deliver(250, ended=JobState.NODE_FAILED)
    assert meters() == Counter(gpu_seconds=1000, refunded_gpu_seconds=refunded)


def test_the_overlap_of_a_move_is_given_back_and_not_twice_if_the_node_then_fails(deliver):
    deliver(10)
    Attempt.objects.update(overlap_until=START + timedelta(seconds=25))
    for elapsed in (20, 40, 60):
        deliver(elapsed)
    assert meters() == Counter(gpu_seconds=240, refunded_gpu_seconds=100)
    deliver(70, ended=JobState.NODE_FAILED)
    assert meters() == Counter(gpu_seconds=280, refunded_gpu_seconds=280)
