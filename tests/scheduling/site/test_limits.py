"""Each limit is tested by trying to pass it on real Slurm."""

from datetime import timedelta

import pytest
from django.utils import timezone

from scheduling.actions.contracts import amend_contract
from scheduling.actions.policy import set_tier_times
from tenants.actions.tenants import resume_tenant, suspend_tenant
from tenants.tiers import Tier
from tests.support.waiting import until
from tests.support.world import terms

HELD = "PENDING QOSGrpBilling"


def guaranteed(lab, customer, model="h100"):
    return f"--qos={lab.qos(customer, 'guaranteed', model)}", f"--partition=mg_{model}"


def test_no_request_typed_or_untyped_gets_more_guaranteed_gpus_than_the_contract(lab):
    acme = lab.customer(reserved={"h100": 4})
    too_many = [
        ["--gres=gpu:5"],
        ["--gres=gpu:h100:5"],
        ["--gpus=5"],
        ["--gpus=h100:5"],
        ["--nodes=2", "--gpus-per-node=3"],
        ["--ntasks=5", "--gpus-per-task=1"],
        ["--sockets-per-node=1", "--gpus-per-socket=5"],
        ["--ntasks=10", "--ntasks-per-gpu=2"],
        ["--gres=gpu:1", "--exclusive"],
        ["--gres=gpu:1", "--mem=0"],
        ["--gres=gpu:1", "--cpus-per-task=40"],
    ]
    accepted = [lab.try_sbatch(acme, *guaranteed(lab, acme), *options) for options in too_many]
    for job in [int(done.stdout) for done in accepted if done.returncode == 0]:
        lab.job_when(job, HELD)

    lab.job_when(lab.sbatch(acme, *guaranteed(lab, acme), "--gres=gpu:h100:3", "--nice=0"), "RUNNING")
    lab.job_when(lab.sbatch(acme, *guaranteed(lab, acme), "--gres=gpu:2"), HELD)
    lab.job_when(lab.sbatch(acme, *guaranteed(lab, acme), "--gpus=1"), "RUNNING")
    lab.job_when(lab.sbatch(acme, *guaranteed(lab, acme), "--gpus=h100:1"), HELD)
    assert sum(job.gpus for job in lab.driver.jobs() if job.state == "running") == 4


def test_a_guarantee_holds_only_for_its_own_model_and_its_own_tenant(lab):
    globex = lab.customer("globex", agree=False)
    acme = lab.customer(reserved={"h100": 4})
    qos = f"--qos={lab.qos(acme, 'guaranteed')}"
    lab.run("scontrol", "create", "PartitionName=site", "Nodes=lab-h100-1")
    try:
        for partition in ("mg_a100", "mg_all", "mg_h100,mg_a100", "site", "mg_h100,site"):
            assert lab.try_sbatch(acme, qos, f"--partition={partition}", "--gres=gpu:1").returncode, partition
    finally:
        lab.run("scontrol", "delete", "PartitionName=site")
    assert "Invalid qos" in lab.try_sbatch(globex, qos, "--partition=mg_h100", "--gres=gpu:1").stderr


def test_the_burst_ceiling_holds_across_models_and_counts_cpus(lab):
    acme = lab.customer(burst=3)
    assert "QOSGrp" in lab.try_sbatch(acme, "--gres=gpu:4").stderr
    first = lab.sbatch(acme, "--gres=gpu:a100:2")
    lab.job_when(first, "RUNNING")
    assert lab.run("squeue", "-h", "-j", str(first), "-o", "%q") == lab.qos(acme, "flexible")
    lab.job_when(lab.sbatch(acme, "--gres=gpu:h100:2"), HELD)

    # The last GPU's worth is eight CPUs, however small the jobs that take them.
    for job in [lab.sbatch(acme, f"--cpus-per-task={cpus}") for cpus in (7, 1)]:
        lab.job_when(job, "RUNNING")
    lab.job_when(lab.sbatch(acme, "--cpus-per-task=1"), HELD)


def test_a_tier_has_a_default_and_a_longest_run_time(lab):
    set_tier_times(lab.staff, Tier.FLEXIBLE, default_minutes=30, max_minutes=60)
    acme = lab.customer()
    assert "QOSMaxWall" in lab.try_sbatch(acme, "--gres=gpu:1", "--time=61").stderr
    assert lab.run("squeue", "-h", "-j", str(lab.sbatch(acme, "--gres=gpu:1")), "-o", "%l") == "30:00"


def test_a_plain_guaranteed_sbatch_preempts_another_tenants_reclaimable_jobs(lab):
    globex = lab.customer("globex", agree=False)
    acme = lab.customer(reserved={"h100": 8})
    spare = [lab.sbatch(globex, f"--qos={lab.qos(globex, 'reclaimable')}", "--gres=gpu:4") for _ in range(6)]
    for job in spare:
        lab.job_when(job, "RUNNING")

    lab.job_when(lab.sbatch(acme, *guaranteed(lab, acme), "--gres=gpu:8"), "RUNNING")
    assert sorted(lab.job(job).split()[0] for job in spare) == ["PENDING"] * 2 + ["RUNNING"] * 4


def test_each_tier_preempts_only_weaker_ones(lab):
    globex = lab.customer("globex", agree=False)
    acme = lab.customer(reserved={"a100": 8})
    node = "--partition=mg_a100", "--gres=gpu:8"
    spare = lab.sbatch(globex, f"--qos={lab.qos(globex, 'reclaimable')}", "--no-requeue", *node)
    lab.job_when(spare, "RUNNING")
    flexible = lab.sbatch(globex, "--no-requeue", *node)
    lab.job_when(flexible, "RUNNING")
    rival = lab.sbatch(acme, *node)
    lab.job_when(rival, "PENDING Resources")

    owner = lab.sbatch(acme, *guaranteed(lab, acme, "a100"), "--gres=gpu:8")
    lab.job_when(owner, "RUNNING")
    assert [lab.job(job).split()[0] for job in (spare, flexible, rival)] == [
        "PREEMPTED",
        "PREEMPTED",
        "PENDING",
    ]


@pytest.mark.parametrize("protection", ["min_run_seconds", "grace_seconds"])
def test_a_flexible_job_keeps_its_minimum_run_time_and_its_grace(lab, protection):
    set_tier_times(lab.staff, Tier.FLEXIBLE, **{protection: 600})
    acme = lab.customer(reserved={"a100": 8})
    flexible = lab.sbatch(acme, "--partition=mg_a100", "--gres=gpu:8")
    lab.job_when(flexible, "RUNNING")
    owner = lab.sbatch(acme, *guaranteed(lab, acme, "a100"), "--gres=gpu:8")
    lab.job_when(owner, "PENDING Resources")
    lab.job_when(lab.sbatch(acme, f"--qos={lab.qos(acme, 'reclaimable')}", "--gres=gpu:h100:1"), "RUNNING")
    (victim,) = (job for job in lab.driver.jobs() if job.id == flexible)
    assert (victim.state, victim.preempted) == ("running", protection == "grace_seconds")


def test_a_higher_contract_priority_starts_first(lab):
    low = lab.customer("low", priority=10, agree=False)
    high = lab.customer("high", priority=90, burst=16)
    node = "--partition=mg_a100", "--gres=gpu:8"
    blocker = lab.sbatch(high, *node)
    lab.job_when(blocker, "RUNNING")
    earlier, later = lab.sbatch(low, *node), lab.sbatch(high, *node)
    lab.run("scancel", str(blocker))
    lab.job_when(later, "RUNNING")
    assert lab.job(earlier).startswith("PENDING")


def test_suspension_stops_new_work_and_lets_running_work_finish(lab):
    acme = lab.customer(burst=1)
    running = lab.sbatch(acme, "--gres=gpu:1")
    lab.job_when(running, "RUNNING")
    waiting = lab.sbatch(acme, "--gres=gpu:1")
    suspend_tenant(lab.staff, acme.tenant, "Unpaid")
    lab.agree()

    assert "AssocGrpSubmitJobsLimit" in lab.try_sbatch(acme, "--gres=gpu:1").stderr
    assert lab.job(running).startswith("RUNNING")
    lab.run("scancel", str(running))
    lab.job_when(waiting, "PENDING AssocGrpJobsLimit")

    resume_tenant(lab.staff, acme.tenant, "Paid")
    lab.agree()
    lab.job_when(waiting, "RUNNING")


def test_at_the_end_of_its_term_a_contract_closes_and_gives_its_gpus_back(lab):
    acme = lab.customer(reserved={"h100": 2})
    reserved = lab.reach(acme.submit(tier="guaranteed"), "running")
    burst = lab.reach(acme.submit(tier="flexible"), "running")
    ends = timezone.now() + timedelta(seconds=2)
    amend_contract(lab.staff, acme.contract, terms(reserved={"h100": 2}, burst=8, ends=ends))
    lab.agree()
    until(lambda: timezone.now() > ends, "the term to end")
    lab.agree()

    assert lab.try_sbatch(acme, f"--qos={lab.qos(acme, 'reclaimable')}", "--gres=gpu:1").returncode
    lab.reach(reserved, "queued", "no contract in force")
    assert [attempt.state for attempt in reserved.attempts.all()] == ["preempted"]
    assert lab.reach(burst, "running").attempts.count() == 1


def test_a_smaller_commitment_sends_the_newest_direct_job_back_to_the_queue(lab):
    acme = lab.customer(reserved={"h100": 4})
    older = lab.sbatch(acme, *guaranteed(lab, acme), "--gres=gpu:2")
    lab.job_when(older, "RUNNING")
    until(lambda: lab.run("squeue", "-h", "-j", str(older), "-o", "%M") != "0:00", "a second to pass")
    newer = lab.sbatch(acme, *guaranteed(lab, acme), "--gres=gpu:2")
    lab.job_when(newer, "RUNNING")

    amend_contract(lab.staff, acme.contract, terms(reserved={"h100": 2}, burst=8))
    lab.until(lambda: lab.job(newer).startswith("PENDING"), "the newer job to be requeued")
    assert lab.job(older).startswith("RUNNING")


def test_a_smaller_commitment_takes_only_as_many_of_an_arrays_tasks_as_it_must(lab):
    acme = lab.customer(reserved={"h100": 6})
    array = acme.submit(tier="guaranteed", gpus=2, array="0-2")

    def tasks():
        return sorted(lab.run("squeue", "-h", "--array", "-o", "%K %T").splitlines())

    lab.until(lambda: array.attempts.get().gpus_held == 6, "every task to run")
    for gpus, expected in (
        (4, ["0 RUNNING", "1 RUNNING", "2 PENDING"]),
        (3, ["0 RUNNING", "1 PENDING", "2 PENDING"]),
    ):
        amend_contract(lab.staff, acme.contract, terms(reserved={"h100": gpus}, burst=8))
        lab.until(lambda expected=expected: tasks() == expected, expected, tasks)
    assert lab.reach(array, "running").attempts.get().runs.filter(task=0).count() == 1
