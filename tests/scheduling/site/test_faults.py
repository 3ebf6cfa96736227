"""Slurm that is slow, silent or wrong, and workers that die."""

import os
from datetime import timedelta

import pytest
from django.utils import timezone

from scheduling.actions.stopping import cancel_workload
from scheduling.models import Attempt, Workload
from scheduling.site import sending
from scheduling.site.applying import apply_requests
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.models import ChangeRequest


@pytest.fixture
def meddle(lab, tmp_path):
    """Put a script in front of one of Slurm's commands. `meddle()` takes them all away."""
    folder = tmp_path / "bin"
    folder.mkdir()
    lab.set_access(path=f"{folder}:{os.defpath}")

    def replace(command=None, body=""):
        for script in folder.iterdir():
            script.unlink()
        if command:
            (folder / command).write_text(f"#!/bin/bash\nexport PATH={os.defpath}\n{body}\n")
            (folder / command).chmod(0o755)

    return replace


def time_passes(workload):
    Attempt.objects.filter(workload=workload).update(sent_at=timezone.now() - timedelta(minutes=5))


def jobs_of(lab, customer):
    return [job for job in lab.driver.jobs() if job.account == customer.account]


def test_a_job_whose_sbatch_timed_out_is_found_by_its_tag_and_runs_once(lab, meddle, settings):
    acme = lab.customer()
    workload = acme.submit(command="echo once")
    meddle("sbatch", 'sbatch "$@" > /dev/null; exec sleep 60')
    settings.SLURM_TIMEOUT = 2
    apply_requests(lab.cluster, "submit")
    settings.SLURM_TIMEOUT = 15
    meddle()
    workload.refresh_from_db()
    assert (workload.slurm_job_id, "did not confirm" in workload.reason) == (None, True)

    time_passes(workload)
    lab.reach(workload, "succeeded")
    assert lab.output(workload) == "once\n"
    assert len(jobs_of(lab, acme)) == Workload.objects.count() == 1


def test_a_job_that_never_arrived_is_sent_again_unless_it_was_cancelled(lab, meddle):
    acme = lab.customer()
    wanted, unwanted = acme.submit(command="true"), acme.submit()
    meddle("sbatch", "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1")
    apply_requests(lab.cluster, "submit")
    meddle()
    cancel_workload(acme.member, unwanted)
    lab.reach(wanted, "queued", "Checking whether lab received it")
    assert jobs_of(lab, acme) == []

    time_passes(wanted)
    time_passes(unwanted)
    lab.reach(wanted, "succeeded")
    lab.reach(unwanted, "cancelled")
    assert len(jobs_of(lab, acme)) == 1


def test_a_worker_that_dies_between_sbatch_and_the_commit_loses_and_repeats_nothing(lab, monkeypatch):
    acme = lab.customer()
    workload = acme.submit()

    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr("scheduling.site.sending._record", die)
        apply_requests(lab.cluster, "submit")
    assert ChangeRequest.objects.get(kind="submit").state == "applying"
    time_passes(workload)
    lab.reach(workload, "running")
    assert [job.id for job in jobs_of(lab, acme)] == [workload.slurm_job_id]
    assert ChangeRequest.objects.get(kind="submit").state == "applied"


def test_whoever_inherits_the_lock_of_a_slow_batch_sends_nothing_again(lab, meddle, monkeypatch, tmp_path):
    """As after a failover of PostgreSQL, which frees the lock while its holder is still in sbatch."""
    acme = lab.customer()
    workload, go, mark_again, sent_again = acme.submit(), tmp_path / "go", sending._mark_again, []
    meddle("sbatch", f'until [ -e {go} ]; do sleep 0.1; done; exec sbatch "$@"')

    def while_it_waits(ids):
        if not go.exists():
            time_passes(workload)
            looked_at = timezone.now()
            mark_again(ids)
            requests = {ids[0]: ChangeRequest.objects.get(kind="submit")}
            sent_again.append(dict(sending._take_up(lab.cluster, lab.driver, requests, {}, looked_at)))
            go.touch()

    monkeypatch.setattr(sending, "MARKS_A_TIMEOUT", 100)
    monkeypatch.setattr(sending, "_mark_again", while_it_waits)
    apply_requests(lab.cluster, "submit")
    assert sent_again == [{}]
    lab.reach(workload, "running")
    assert [job.id for job in jobs_of(lab, acme)] == [workload.slurm_job_id]
    assert ChangeRequest.objects.get(kind="submit").state == "applied"


def test_a_late_twin_is_cancelled_and_another_tenant_cannot_borrow_a_tag(lab):
    globex = lab.customer("globex", agree=False)
    acme = lab.customer()
    workload = lab.reach(acme.submit(), "running")
    tag = f"--comment={workload.attempts.get().tag}"
    twin, stranger = lab.sbatch(acme, tag), lab.sbatch(globex, tag)
    lab.until(lambda: lab.job(twin).startswith("CANCELLED"), "the twin to be cancelled")
    assert lab.reach(Workload.objects.get(slurm_job_id=stranger), "running").project == globex.project
    assert lab.job(workload.slurm_job_id).startswith("RUNNING")


@pytest.mark.parametrize(
    "answer", ["", "echo '{\"jobs\": []}'", "exit 1"], ids=["nothing", "no jobs", "failure"]
)
def test_one_empty_status_makes_a_workload_unknown_until_the_next(lab, meddle, answer):
    acme = lab.customer()
    workload = lab.reach(acme.submit(), "running")
    meddle("squeue", answer)
    lab.step()
    workload.refresh_from_db()
    assert (workload.state, workload.ended_at) == ("unknown", None)
    meddle()
    assert lab.reach(workload, "running").attempts.count() == 1
    lab.cluster.refresh_from_db()
    assert lab.cluster.state == "online"


def test_a_job_that_the_controller_has_forgotten_ends_as_accounting_says(lab, meddle):
    acme = lab.customer()
    workload = acme.submit(command="exit 7")
    meddle("squeue", "echo '{\"jobs\": []}'")
    assert lab.reach(workload, "failed").exit_code == 7


def test_a_request_that_nobody_approved_is_not_applied(lab):
    acme = lab.customer()
    acme.submit()
    ChangeRequest.objects.filter(kind="submit").update(state="pending", rule="")
    lab.step()
    assert jobs_of(lab, acme) == []


def test_requests_are_applied_no_faster_than_the_clusters_rate(lab, monkeypatch):
    acme = lab.customer()
    lab.cluster.requests_per_second = 2
    lab.cluster.save()
    pauses = []
    monkeypatch.setattr(
        "scheduling.site.applying.time", type("Clock", (), {"monotonic": lambda: 0, "sleep": pauses.append})
    )
    for _ in range(5):
        acme.submit()
    apply_requests(lab.cluster, "submit")
    assert (pauses, len(jobs_of(lab, acme))) == ([1, 1, 0.5], 5)


def test_a_job_that_changes_its_account_becomes_the_other_projects(lab):
    acme = lab.customer(agree=False)
    other = create_project(lab.staff, acme.tenant, "other", "Other")
    set_role(lab.staff, other, acme.member.user.email, "member")
    lab.agree()
    workload = lab.reach(
        acme.submit(script="#!/bin/sh\n#SBATCH --begin=now+1hour\ntrue\n"), "queued", "start time"
    )
    lab.run("scontrol", "update", f"JobId={workload.slurm_job_id}", f"Account={other.slurm_account}")
    lab.reach(workload, "cancelled", "moved to another Slurm account")
    assert Workload.objects.get(ended_at=None).project == other


def test_a_job_that_slurm_has_lost_can_be_cancelled_and_holds_up_no_other(lab):
    acme = lab.customer()
    real, lost = lab.reach(acme.submit(), "running"), acme.submit()
    lost.attempts.update(slurm_job_id=999999, sent_at=timezone.now())
    lab.reach(lost, "unknown")
    for workload in (lost, real):
        cancel_workload(acme.member, workload)
    lab.reach(lost, "cancelled")
    lab.reach(real, "cancelled")
