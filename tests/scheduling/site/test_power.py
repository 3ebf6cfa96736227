"""Emergencies, budgets and evictions on real Slurm."""

import pytest

from federation.models import NodeHold, Rack
from scheduling.actions.emergencies import clear_emergency, declare_emergency, tend_emergencies
from scheduling.actions.parking import park_nodes
from scheduling.actions.policy import set_tier_times
from scheduling.models import Attempt
from scheduling.site.draining import write_holds
from tenants.tiers import Tier
from tests.support.power import rack_of

H100S = ["lab-h100-1", "lab-h100-2"]
SAVING = """#!/bin/bash
#SBATCH --gpus=1 --signal=B:USR2@30
trap 'echo saved; exit 0' USR2
echo listening
while true; do sleep 0.2; done
"""


@pytest.fixture
def powered(lab):
    """Its steps include the duties of power, and it leaves no node drained."""
    step = lab.step
    lab.step = lambda: (tend_emergencies(), park_nodes(), step())[-1]
    yield lab
    NodeHold.objects.all().delete()
    write_holds(lab.cluster, lab.driver, [])


def test_an_emergency_holds_plain_sbatch_warns_work_and_is_undone_by_clearing(powered):
    lab = powered
    set_tier_times(lab.staff, Tier.RECLAIMABLE, grace_seconds=600)
    set_tier_times(lab.staff, Tier.FLEXIBLE, grace_seconds=2)
    acme, site = lab.customer(reserved={"h100": 1}), rack_of("hall", H100S).site
    saving = acme.submit(script=SAVING, tier="reclaimable", gpu_model="h100")
    deaf, owed = (acme.submit(tier=tier, gpu_model="h100") for tier in ("flexible", "guaranteed"))
    spare = f"--qos={lab.qos(acme, 'reclaimable')}"
    direct = lab.sbatch(acme, spare, "--gres=gpu:h100:1", command="srun sleep 600")
    for workload in (saving, deaf, owed):
        lab.reach(workload, "running")
    lab.until(lambda: "listening" in lab.output(saving), "the trap")
    lab.until(lambda: lab.driver.had_steps(direct), "the step")

    declare_emergency(lab.staff, site)
    lab.step()
    plain, elsewhere = (lab.sbatch(acme, spare, f"--gres=gpu:{model}:1") for model in ("h100", "a100"))
    for workload in (saving, deaf):
        lab.reach(workload, "queued", "power emergency to end")
        first = workload.attempts.first()
        assert (first.state, first.reason) == ("preempted", "It was stopped in a power emergency.")
    assert "saved" in lab.output(saving)
    lab.until(lambda: lab.job(direct).startswith("PENDING"), "the plain job to be requeued")
    lab.job_when(elsewhere, "RUNNING")
    assert lab.job(plain).startswith("PENDING")

    clear_emergency(lab.staff, site)
    lab.run("scontrol", "update", f"JobId={direct}", "StartTime=now")
    for workload in (saving, deaf):
        lab.reach(workload, "running")
    lab.job_when(plain, "RUNNING")
    lab.job_when(direct, "RUNNING")
    lab.step()
    again = Attempt.objects.get(slurm_job_id=direct)
    assert (again.state, again.evicted, len(again.warned)) == ("running", "", 1)
    assert lab.reach(owed, "running").attempts.get().evicted == ""


def test_a_budget_holds_plain_sbatch_and_opens_the_node_that_a_job_needs(powered):
    lab = powered
    acme = lab.customer(burst=24)
    rack_of("hall", list(lab.cluster.nodes.values_list("name", flat=True)), 9000)
    lab.step()
    first, second = (lab.sbatch(acme, "--gres=gpu:h100:8") for _ in range(2))
    lab.until(lambda: lab.job(first).startswith("RUNNING"), "an h100 node to open", lambda: lab.job(first))
    lab.step()
    assert (lab.job(second).split()[0], lab.cluster.nodes.filter(state="up").count()) == ("PENDING", 1)
    Rack.objects.update(budget_watts=15000)
    lab.until(lambda: lab.job(second).startswith("RUNNING"), "a second node to open")
