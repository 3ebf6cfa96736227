from pathlib import Path

import pytest

from federation.actions.clusters import update_cluster
from federation.models import Cluster
from scheduling.actions.contracts import amend_contract, offboard_tenant
from scheduling.models import ClusterPolicy
from scheduling.site.applying import inspect_policy
from scheduling.site.reconciling import compare
from tenants.actions.members import remove_member, set_role
from tenants.actions.projects import create_project
from tenants.actions.requests import approve_request, reject_request
from tenants.actions.users import update_user
from tenants.errors import Conflict
from tenants.models import AuditEntry, ChangeRequest, UsageRow
from tests.support.world import terms

# Any account that the machine has will do, as long as it isn't the one that runs Slurm.
SOMEONE = "daemon"


@pytest.fixture
def own_accounts(lab, monkeypatch):
    """Members have Unix names of their own. Those in the returned set exist on the cluster."""
    existing = {SOMEONE}
    lab.set_access(shared_user="")
    monkeypatch.setattr(
        "federation.slurm.wrapper.Wrapper.people", lambda _, names: (frozenset(names) & existing, {})
    )
    return existing


def accounts_of(lab, user, on="lab"):
    return set(lab.sacctmgr("show", "association", f"cluster={on}", f"user={user}", "format=Account").split())


def test_changes_made_by_hand_are_reported_and_put_back(lab):
    acme = lab.customer(reserved={"h100": 2})
    qos, user = lab.qos(acme, "guaranteed"), lab.driver.access.shared_user
    assert lab.agree() == []
    lab.sacctmgr(
        "modify",
        "qos",
        qos,
        "set",
        "GrpTRES=billing=99000,cpu=3",
        "MaxJobsPU=1",
        "Flags=NoReserve",
        "GraceTime=9",
        "PreemptExemptTime=5",
        "UsageFactor=0",
    )
    lab.sacctmgr("modify", "account", acme.account, "set", "MaxWall=5", "QOS+=normal")
    lab.sacctmgr("delete", "qos", lab.qos(acme, "reclaimable"))
    lab.sacctmgr("add", "user", user, f"account={acme.account}", "cluster=lab")
    lab.sacctmgr("add", "user", SOMEONE, f"account={acme.account}", "cluster=lab")
    lab.run(
        "scontrol",
        "update",
        "PartitionName=mg_a100",
        "AllowQos=ALL",
        "TRESBillingWeights=cpu=0",
        "State=DOWN",
    )
    lab.run("scontrol", "delete", "PartitionName=mg_all")
    restrictions = (
        "DenyAccounts=x MaxNodes=1 MinNodes=2 PriorityTier=5 PreemptMode=OFF OverSubscribe=EXCLUSIVE"
    )
    more = "AllowGroups=daemon QoS=normal MaxMemPerCPU=5 MaxCPUsPerNode=1 RootOnly=YES ReqResv=YES Hidden=YES"
    lab.run("scontrol", "update", "PartitionName=mg_h100", *restrictions.split(), *more.split())
    Path(lab.driver.access.partitions_file).write_text("# gone\n")

    assert any(qos in change for change in lab.agree())
    assert qos in str(AuditEntry.objects.get(action="policy.drift").details)
    assert lab.agree() == []
    options = f"--qos={qos}", "--partition=mg_h100"
    assert "QOSGrp" in lab.try_sbatch(acme, *options, "--gres=gpu:3").stderr
    for job in [lab.sbatch(acme, *options, "--gres=gpu:1", "--cpus-per-task=4") for _ in range(2)]:
        lab.job_when(job, "RUNNING")
    assert accounts_of(lab, SOMEONE) == set()


def test_the_rest_of_the_cluster_is_left_alone(lab):
    lab.agree()
    lab.sacctmgr("add", "qos", "theirs", "GrpJobs=3")
    lab.sacctmgr("add", "account", "physics", "cluster=lab", "MaxJobs=2")
    lab.sacctmgr("add", "user", "bin", "account=physics", "cluster=lab")
    lab.run("scontrol", "create", "PartitionName=batch", "Nodes=lab-h100-2", "Default=YES", "MaxTime=7")

    def theirs():
        qos = lab.sacctmgr("show", "qos", "theirs,normal")
        return (
            qos,
            lab.sacctmgr("show", "association", "account=physics"),
            lab.run("scontrol", "show", "partition", "batch"),
        )

    try:
        before = theirs()
        lab.step()
        acme = lab.customer(reserved={"h100": 8})
        assert theirs() == before
        # Nothing can preempt the site's own jobs, so the node that they may use is not for sale.
        with pytest.raises(Conflict, match="1 short"):
            amend_contract(lab.staff, acme.contract, terms(reserved={"h100": 9}))
    finally:
        lab.run("scontrol", "delete", "PartitionName=batch")


def test_policy_outlives_a_restart_of_the_controller(lab):
    acme = lab.customer(reserved={"h100": 2})
    lab.daemons["lab"].controller.stop()
    lab.daemons["lab"].controller.start()
    assert compare(lab.cluster, lab.driver).changes == []
    assert (
        "QOSGrp"
        in lab.try_sbatch(acme, f"--qos={lab.qos(acme, 'guaranteed')}", "-p", "mg_h100", "-G3").stderr
    )


def test_a_member_leaves_their_default_account_on_each_cluster(lab, own_accounts):
    lab.join("twin")
    lab.set_access("twin", shared_user="")
    acme = lab.customer(agree=False)
    update_user(lab.staff, acme.member.user, unix_name=SOMEONE)
    lab.agree()
    other = create_project(lab.staff, acme.tenant, "other", "Two\nlines | and a bar", "So | has\nthis")
    set_role(lab.staff, other, acme.member.user.email, "member")
    lab.agree()

    def defaults():
        query = "show", "user", SOMEONE, "withassoc", "format=DefaultAccount"
        return [set(lab.sacctmgr(*query, f"cluster={name}").split()) for name in ("lab", "twin")]

    assert defaults() == [{acme.account}] * 2
    remove_member(lab.staff, acme.project, acme.member.user.email)
    lab.agree()
    assert defaults() == [{other.slurm_account}] * 2
    assert accounts_of(lab, SOMEONE) == accounts_of(lab, SOMEONE, "twin") == {other.slurm_account}
    assert lab.agree() == []


def test_an_association_waits_for_its_unix_account_and_says_so(lab, own_accounts):
    own_accounts.clear()
    acme = lab.customer(agree=False)
    update_user(lab.staff, acme.member.user, unix_name=SOMEONE)
    lab.agree()
    waiting = ClusterPolicy.objects.get().waiting
    assert waiting[acme.member.user.email] == f"Waiting for the Unix account {SOMEONE} to exist on lab."
    assert "a Unix name" in waiting[acme.admin.user.email]
    assert accounts_of(lab, SOMEONE) == set()
    lab.reach(acme.submit(by=acme.admin), "queued", "a Unix name")

    own_accounts.add(SOMEONE)
    lab.agree()
    assert accounts_of(lab, SOMEONE) == {acme.account}
    assert acme.member.user.email not in ClusterPolicy.objects.get().waiting


def test_a_removed_members_running_work_finishes_and_nothing_new_starts(lab):
    acme = lab.customer(burst=1)
    running = lab.reach(acme.submit(), "running")
    waiting = lab.reach(acme.submit(cluster="lab"), "queued", "burst ceiling of 1 GPU")
    for actor in (acme.member, acme.admin):
        remove_member(lab.staff, acme.project, actor.user.email)

    lab.reach(waiting, "cancelled", "may no longer submit")
    assert lab.try_sbatch(acme, "--gres=gpu:1").returncode
    assert lab.job(running.slurm_job_id).startswith("RUNNING")
    lab.run("scancel", str(running.slurm_job_id))
    lab.reach(running, "cancelled")
    lab.agree()
    assert acme.account not in accounts_of(lab, lab.driver.access.shared_user)


def test_offboarding_cancels_work_and_leaves_nothing_in_slurm_but_keeps_usage(lab):
    acme = lab.customer(reserved={"h100": 2})
    workload = lab.reach(acme.submit(tier="guaranteed"), "running")
    lab.until(UsageRow.objects.exists, "some usage")
    offboard_tenant(lab.staff, acme.tenant, "They left")

    lab.reach(workload, "cancelled", "offboarded")
    lab.agree()
    everything = lab.sacctmgr("show", "association", "cluster=lab") + lab.sacctmgr(
        "show", "qos", "format=Name"
    )
    assert acme.slug not in everything + lab.run("scontrol", "show", "partition")
    assert UsageRow.objects.filter(tenant=acme.tenant).exists()


def test_where_staff_approve_policy_only_what_they_saw_is_written(lab):
    lab.agree()
    update_cluster(lab.staff, lab.cluster, policy_approval=Cluster.Approval.MANUAL)
    pending = ChangeRequest.objects.filter(state="pending")
    acme = lab.customer(agree=False)
    inspect_policy(lab.cluster)
    first, *others = pending.all()
    assert any(acme.account in change for change in first.changes)
    for request in others:
        reject_request(lab.staff, request)

    globex = lab.customer("globex", agree=False)
    approve_request(lab.staff, first)
    lab.step()
    first.refresh_from_db()
    assert (first.state, first.approver) == ("failed", lab.staff.user)
    assert lab.sacctmgr("show", "association", f"account={acme.account},{globex.account}") == ""

    approve_request(lab.staff, pending.first())
    lab.step()
    lab.job_when(lab.sbatch(globex, "--gres=gpu:1"), "RUNNING")
    inspect_policy(lab.cluster)
    assert not pending.exists()
