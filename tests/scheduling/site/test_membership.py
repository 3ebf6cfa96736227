"""Clusters that come and go, on real Slurm."""

from pathlib import Path

import pytest

from federation.actions.clusters import cordon_cluster, drain_cluster, reopen_cluster
from federation.models import Cluster
from scheduling.actions.membership import recall_from_draining_clusters, remove_cluster
from scheduling.actions.stopping import cancel_workload
from scheduling.actions.tuning import set_weights
from tenants.actions.members import remove_member, set_role
from tenants.actions.projects import create_project
from tenants.errors import Conflict
from tenants.models import UsageRow


def test_draining_sends_waiting_work_elsewhere_and_lets_the_rest_finish(lab):
    twin = lab.join("twin")
    acme = lab.customer(burst=32)
    set_weights(lab.staff, patience_seconds=0)
    cordon_cluster(lab.staff, lab.cluster, "So that everything goes to the other")
    running = lab.reach(acme.submit(gpus=8, gpu_model="h100"), "running")
    waiting = lab.reach(acme.submit(gpus=8, gpu_model="h100"), "queued", "to come free")
    named = lab.reach(acme.submit(cluster="twin"), "queued", "Waiting")
    lab.job_when(lab.sbatch(acme, "--gres=gpu:a100:1"), "RUNNING")

    set_weights(lab.staff, patience_seconds=600)
    reopen_cluster(lab.staff, lab.cluster, "Done")
    drain_cluster(lab.staff, twin, "It is old")
    lab.reach(waiting, "running")
    assert [(a.cluster.name, a.state) for a in waiting.attempts.all()] == [
        ("twin", "cancelled"),
        ("lab", "running"),
    ]
    assert "AssocGrpSubmitJobsLimit" in lab.try_sbatch(acme, "--gres=gpu:1", on="twin").stderr
    with pytest.raises(Conflict, match=r"still has workloads \(2\)"):
        remove_cluster(lab.staff, twin, "It is old")
    cancel_workload(acme.member, running)
    assert lab.reach(named, "running").cluster == twin


def test_a_job_that_starts_while_it_is_being_recalled_runs_on(lab):
    lab.join("twin")
    acme = lab.customer()
    script = "#!/bin/sh\n#SBATCH --gpus=1 --begin=now+1hour\nsleep 600\n"
    workload = lab.reach(acme.submit(script=script), "queued", "start time")
    drain_cluster(lab.staff, lab.cluster, "It is old")
    recall_from_draining_clusters()
    lab.run("scontrol", "update", f"JobId={workload.slurm_job_id}", "StartTime=now")
    lab.job_when(workload.slurm_job_id, "RUNNING")

    assert lab.reach(workload, "running").attempts.get().recalled
    lab.run("scancel", str(workload.slurm_job_id))
    assert lab.reach(workload, "cancelled").attempts.count() == 1


def test_removal_takes_moorages_policy_off_that_cluster_alone_and_it_can_join_again(lab):
    twin = lab.join("twin")
    acme = lab.customer()
    workload = lab.reach(acme.submit(command="sleep 1", cluster="twin"), "succeeded")
    drain_cluster(lab.staff, twin, "It is old")
    remove_cluster(lab.staff, twin, "It is old")
    lab.until(lambda: Cluster.objects.count() == 1, "the cluster to leave")

    left = lab.sacctmgr("show", "association", "cluster=twin") + lab.run(
        "scontrol", "show", "partition", on="twin"
    )
    assert "mg_" not in left + Path(lab.daemons["twin"].access["partitions_file"]).read_text()
    assert "mg_twin" not in lab.sacctmgr("show", "qos", "format=Name")
    assert lab.agree() == [f"Set QOS {lab.qos(acme, 'flexible')}: Flags=DenyOnLimit GrpTRES=billing=8000"]
    metered = set(UsageRow.objects.filter(workload=workload.pk))
    assert {row.cluster for row in metered} == {"twin"}

    assert lab.join("twin").pk == twin.pk
    lab.reach(acme.submit(command="true", cluster="twin"), "succeeded")
    assert set(UsageRow.objects.filter(workload=workload.pk)) == metered


def test_a_cluster_that_was_away_gets_the_roles_that_changed_meanwhile(lab):
    twin = lab.join("twin")
    acme = lab.customer()
    lab.set_access("twin", path="/nowhere")
    lab.step()
    other = create_project(lab.staff, acme.tenant, "other", "Other")
    set_role(lab.staff, other, acme.member.user.email, "member")
    for actor in (acme.member, acme.admin):
        remove_member(lab.staff, acme.project, actor.user.email)

    def accounts(cluster):
        user = lab.driver.access.shared_user
        listed = lab.sacctmgr("show", "association", f"cluster={cluster}", f"user={user}", "format=Account")
        return set(listed.split()) - {"root"}

    lab.step()
    twin.refresh_from_db()
    assert (twin.state, accounts("lab"), accounts("twin")) == (
        "suspect",
        {other.slurm_account},
        {acme.account},
    )
    lab.set_access("twin")
    lab.until(lambda: accounts("twin") == {other.slurm_account}, "the cluster to catch up")
