"""What the control plane does for a deployment. tests/portal/test_deploying.py has the command."""

from datetime import timedelta

import pytest
from django.utils import timezone

from federation.actions.lifecycle import enlist_nodes, set_lifecycle
from federation.models import Machine
from scheduling.actions import deploying
from scheduling.actions.accepting import accept_deployment
from scheduling.models import Deployment, Workload
from tenants.admin.cells import page_url
from tenants.models import AuditEntry
from tests.support.lab import LONG_NAME
from tests.support.pages import visitor, words

NODES = ["lab-h100-1", "lab-h100-2", LONG_NAME]
ROUTE = "/api/v1/deployments/"


def step(host="n1", outcome="changed", task="Install Slurm", **more):
    return {"host": host, "task": task, "outcome": outcome, **more}


@pytest.fixture
def staff(world):
    return world.api(world.staff)


@pytest.fixture
def begun(staff):
    return f"{ROUTE}{staff.post(ROUTE, {'cluster': 'annex', 'nodes': ['n1', 'n2']}).json()['id']}/"


def test_a_report_that_is_sent_twice_counts_once(staff, begun):
    report = {"number": 1, "stage": "applying", "steps": [step(), step(outcome="ok"), step("n2")]}
    assert [staff.post(f"{begun}report/", report).status_code for _ in range(2)] == [200, 200]

    assert [row["host"] for row in staff.get(f"{begun}steps/").json()["results"]] == ["n2", "n1"]
    assert Deployment.objects.get().hosts["n1"] == {
        "ok": 1,
        "changed": 1,
        "failed": 0,
        "unreachable": 0,
        "task": "Install Slurm",
    }


def test_a_cluster_has_one_deployment_at_a_time_until_its_command_falls_silent(staff, begun, unscoped):
    again = {"cluster": "annex", "nodes": []}
    assert "is under way" in staff.post(ROUTE, again).json()["error"]["message"]

    Deployment.objects.update(heard_at=timezone.now() - timedelta(minutes=3))
    assert staff.post(ROUTE, again).status_code == 201
    assert staff.get(begun).json()["reason"] == deploying.SILENT
    assert staff.post(f"{begun}report/", {"number": 1, "stage": "applying"}).status_code == 409
    assert AuditEntry.objects.filter(action="deployment.failed").count() == 1


def test_no_report_can_make_a_deployment_succeed(staff, begun):
    assert staff.post(f"{begun}report/", {"number": 1, "stage": "succeeded"}).status_code == 400
    staff.post(f"{begun}report/", {"number": 1, "stage": "applying"})
    assert staff.post(f"{begun}end/", {}).status_code == 400
    assert staff.post(f"{begun}end/", {"reason": "wrong rack"}).json()["state"] == "failed"


def test_only_staff_see_or_begin_deployments(world, begun):
    owner = world.api(world.customer("aurora").owner)
    answers = owner.get(ROUTE), owner.get(begun), owner.post(ROUTE, {"cluster": "x", "nodes": []})
    assert [answer.status_code for answer in answers] == [403] * 3


def test_the_admin_follows_a_deployment_until_it_ends(world, staff, begun):
    staff.post(f"{begun}report/", {"number": 1, "stage": "planning", "steps": [step(), step("n2")]})
    failed = step("n2", "failed", "Start munge", detail="<b>No space left</b>")
    staff.post(f"{begun}report/", {"number": 2, "stage": "applying", "steps": [failed]})
    browser, address = visitor("localhost", world.staff.user), page_url(Deployment.objects.get())

    page = browser.get(address)
    assert "Install Slurm n[1-2]" in words(page)
    assert "n2: Start munge (failed)" in words(page)
    assert b"&lt;b&gt;No space left" in page.content
    assert b'hx-trigger="every 2s"' in page.content

    staff.post(f"{begun}end/", {"reason": "The disk is full."})
    assert b"every 2s" not in browser.get(address).content


def accepted(lab, nodes):
    deployment = deploying.begin_deployment(lab.staff, "lab", nodes)
    lab.until(
        lambda: accept_deployment(lab.staff, deployment) or deployment.ended_at,
        "the deployment to end",
        lambda: deployment.reason,
    )
    return deployment, list(Workload.objects.filter(pk__in=deployment.checks))


def test_acceptance_runs_on_every_node_that_has_yet_to_run_a_job(lab):
    first, jobs = accepted(lab, NODES[:2])
    assert (first.state, [(job.state, job.gpus) for job in jobs]) == ("succeeded", [("succeeded", 16)])
    assert all(f"{node} runs jobs" in lab.output(jobs[0]) for node in NODES[:2])
    assert "All 2 nodes share the work root." in lab.output(jobs[0])

    grown, jobs = accepted(lab, NODES)
    assert (grown.state, [job.attempts.last().nodes for job in jobs]) == ("succeeded", [[LONG_NAME]])

    same, jobs = accepted(lab, NODES)
    assert (same.state, [(job.state, job.gpus) for job in jobs]) == ("succeeded", [("succeeded", 0)])


def test_a_deployment_fails_with_its_acceptance_job(lab, monkeypatch):
    monkeypatch.setattr("scheduling.actions.accepting.ON_THE_FIRST", "exit 3")
    deployment, [job] = accepted(lab, NODES[:1])
    assert deployment.state == "failed"
    assert f"moorage workload logs {job.pk}" in deployment.reason


def test_a_node_is_removed_only_once_its_work_has_ended_and_no_partition_names_it(lab):
    job = lab.sbatch(lab.customer(), "--gres=gpu:1", "--nodelist=lab-h100-2")
    lab.job_when(job, "RUNNING")
    deployment = deploying.begin_deployment(lab.staff, "lab", ["lab-h100-1", LONG_NAME])

    def empty():
        deploying.empty_nodes(lab.staff, deployment, ["lab-h100-2"])
        return not deployment.reason

    try:
        for _ in range(3):
            lab.step()
            assert not empty()
        assert (deployment.reason, lab.job(job)) == ("Waiting for lab-h100-2 to drain.", "RUNNING None")

        lab.run("scancel", str(job))
        lab.until(empty, "the node to be empty", lambda: deployment.reason)
        assert "lab-h100-1" in (partitions := lab.run("cat", lab.driver.access.partitions_file))
        assert "lab-h100-2" not in partitions
        assert "lab-h100-[" not in partitions
        deploying.end_deployment(lab.staff, deployment, "It is wanted after all.")

        back, [check] = accepted(lab, ["lab-h100-2"])
        assert (back.state, check.attempts.last().nodes) == ("succeeded", ["lab-h100-2"])
    finally:
        lab.attempt("scontrol", "update", "NodeName=lab-h100-2", "State=RESUME")


def test_a_node_that_a_person_retired_is_not_brought_back(world, unscoped):
    enlist_nodes()
    machine = Machine.objects.get(name="hq-h100-1")
    set_lifecycle(world.staff, machine, "retired", "It caught fire")
    machine.cluster.nodes.filter(name=machine.name).update(state="draining", reason="moorage: It caught fire")
    deployment = deploying.begin_deployment(world.staff, "hq", ["hq-h100-1"])

    accept_deployment(world.staff, deployment)

    assert deployment.reason == "Waiting for hq-h100-1 to come up. moorage: It caught fire"
    assert Machine.objects.get(pk=machine.pk).lifecycle == "retired"
