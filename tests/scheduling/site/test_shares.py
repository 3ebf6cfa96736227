"""Limits that span clusters, tested by trying to pass them with plain sbatch on real Slurm."""

from dataclasses import replace

import pytest

from federation.models import Cluster
from scheduling.actions.quotas import set_quota
from scheduling.models import Quota, Share, Workload
from scheduling.site.entitlements import entitlements_on
from tenants.actions.institutions import affiliate, create_institution
from tenants.actions.regions import set_regions_of
from tenants.models import User

HELD = "PENDING AssocGrpGRES"


def running(lab, customer, on):
    listed = lab.run("squeue", "-h", "-A", customer.account, "-t", "RUNNING", "-O", "tres-alloc:200", on=on)
    return sum(int(line.partition("gres/gpu=")[2].split(",")[0]) for line in listed.splitlines())


def reaches(lab, customer, most, /, **wanted):
    def there():
        found = {name: running(lab, customer, name) for name in wanted}
        assert sum(found.values()) <= most
        return found == wanted

    lab.until(there, wanted, lambda: list(Share.objects.values_list("cluster__name", "granted", "held")))


@pytest.mark.parametrize("limit", ["quota", "burst ceiling"])
def test_a_global_limit_holds_follows_demand_and_gathers_for_a_large_job(lab, limit):
    lab.join("twin")
    acme = lab.customer(burst=32 if limit == "quota" else 8, agree=False)
    if limit == "quota":
        set_quota(lab.staff, acme.project, 8)
    lab.agree()

    # No worker is running, as if Moorage were down.
    arrays = {on: lab.sbatch(acme, "--gres=gpu:2", "--array=1-8", on=on) for on in ("lab", "twin")}
    lab.job_when(f"{arrays['lab']}_3", "RUNNING")
    lab.job_when(f"{arrays['twin']}_1", "RUNNING", "twin")
    for on, array in arrays.items():
        lab.job_when(f"{array}_8", HELD if limit == "quota" else "PENDING QOSGrpBilling", on)
    assert (running(lab, acme, "lab"), running(lab, acme, "twin")) == (6, 2)

    lab.run("scancel", str(arrays["twin"]), on="twin")
    reaches(lab, acme, 8, lab=8, twin=0)

    lab.run("scancel", "--state=PENDING", str(arrays["lab"]))
    lab.sbatch(acme, "--gres=gpu:1", "--exclusive", on="twin")
    lab.until(lambda: Share.objects.filter(cluster=lab.cluster, granted=0, held=8000).exists(), "the shrink")
    too_large = lab.sbatch(acme, "--gpus=9")
    lab.run("scancel", str(arrays["lab"]))
    reaches(lab, acme, 8, lab=0, twin=8)
    assert (
        "waits until that is raised" in Workload.objects.get(slurm_job_id=too_large, ended_at=None).notes[0]
    )


def test_a_quota_by_model_holds_for_untyped_jobs_and_leaves_other_models_alone(lab):
    acme = lab.customer(burst=32, agree=False)
    set_quota(lab.staff, acme.tenant, 4, gpu_model="h100")
    lab.agree()
    lab.job_when(lab.sbatch(acme, "--partition=mg_a100", "--gres=gpu:8"), "RUNNING")
    lab.sbatch(acme, "--partition=mg_h100", "--gres=gpu:3")
    reaches(lab, acme, 12, lab=11)
    untyped = lab.sbatch(acme, "--gres=gpu:2")
    lab.until(lambda: Share.objects.filter(partition="mg_all").exists(), "what is left of the quota to move")
    lab.job_when(untyped, HELD)
    lab.run("scancel", "--partition=mg_h100")
    lab.until(lambda: lab.job(untyped).startswith("RUNNING"), "the share to move between partitions")


def test_an_exclusive_job_cannot_take_more_gpus_than_the_quota(lab):
    acme = lab.customer(agree=False)
    set_quota(lab.staff, acme.project, 4)
    lab.agree()
    lab.job_when(lab.sbatch(acme, "--gres=gpu:1", "--exclusive"), HELD)


def test_spent_gpu_hours_and_residency_stop_plain_sbatch(lab):
    lab.join("twin")
    Cluster.objects.filter(name="lab").update(region="eu")
    acme = lab.customer(agree=False)
    set_regions_of(lab.staff, acme.project, ["eu"])
    set_quota(lab.staff, acme.project, "0.001", per="day")
    lab.agree()
    assert "AssocGrpSubmitJobsLimit" in lab.try_sbatch(acme, "--gres=gpu:1", on="twin").stderr
    first = lab.sbatch(acme, "--gres=gpu:4")
    lab.until(
        lambda: Quota.objects.filter(used__gte="0.001") or not Quota.objects.update(counted_at=None), "use"
    )
    lab.step()
    lab.job_when(lab.sbatch(acme, "--gres=gpu:1"), HELD)
    assert lab.job(first).startswith("RUNNING")


def test_a_projects_weaker_work_is_evicted_when_its_quota_holds_back_guaranteed_work(lab):
    acme = lab.customer(reserved={"h100": 4}, agree=False)
    set_quota(lab.staff, acme.project, 6)
    lab.agree()
    flexible, spare = (
        acme.submit(gpus=3, gpu_model="a100", tier=tier) for tier in ("flexible", "reclaimable")
    )
    lab.reach(flexible, "running")
    lab.reach(spare, "running")
    lab.reach(acme.submit(gpus=3, tier="guaranteed"), "running")
    assert "quota" in lab.reach(spare, "queued", "Waiting for room under").attempts.first().reason
    assert lab.reach(flexible, "running").attempts.count() == 1


def test_an_institutions_quota_is_written_on_its_peoples_associations_alone(lab):
    acme = lab.customer(agree=False)
    faculty = create_institution(acme.owner, acme.tenant, "physics", "Physics")
    affiliate(acme.owner, faculty, acme.member.user.email)
    set_quota(lab.staff, faculty, 4)
    for actor, name in ((acme.member, "ours"), (acme.admin, "theirs")):
        User.objects.filter(pk=actor.user.pk).update(unix_name=name)
    slurm = lab.driver
    slurm.access = replace(slurm.access, shared_user="")
    (entitled,) = entitlements_on(lab.cluster, slurm, (), {}, lab.cluster.last_seen_at).tenants
    assert entitled.gpu_limits == {(acme.account, "ours", f"mg_{p}"): 0 for p in ("all", "a100", "h100")}
