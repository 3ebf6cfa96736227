"""Loans from end to end: real Slurm with the guard as its Prolog and Epilog, and a real control plane."""

import json
import time
from unittest import mock

import pytest
from django.core.cache import cache
from django.db.models import Sum

from federation.kubernetes import guard as guard_program
from federation.kubernetes import names
from portal.sandbox import slurm_conf
from scheduling.lending.kubeconfigs import request_kubeconfig
from scheduling.lending.loans import borrow_nodes, find_loan, take_back
from scheduling.lending.tending import tend_overlay
from tenants.models import AuditEntry, Meter, UsageRow
from tests.support import stack
from tests.support.lab import Lab
from tests.support.lending import (
    InstalledGuard,
    answer_for_the_site_worker,
    deployment,
    pod_spec,
    pods_on,
    running_on,
)
from tests.support.waiting import until

ONE, TWO, THREE, NOT_IN_KUBERNETES = NODES = [f"lab-h100-{number}" for number in (1, 2, 3, 4)]
PLAIN = "lab-cpu-1"


class LendingLab(Lab):
    def step(self):
        super().step()
        tend_overlay(self.cluster)

    def loan_when(self, loan, state):
        def now():
            return find_loan(self.staff, loan.pk)

        self.until(lambda: now().state == state, f"the loan to be {state}", lambda: now().reason)
        return now()

    def node_state(self, node):
        return self.run("sinfo", "--all", "-h", "-N", "-n", node, "-o", "%T %E").splitlines()[0]

    def witness(self, customer, node, kubernetes):
        """A guaranteed job for the whole node, whose first act is to ask Kubernetes about that node."""
        saw = self.secrets_dir / f"saw-{node}"
        kubectl = f"{kubernetes.bin}/kubectl --kubeconfig={kubernetes.kubeconfig} --cache-dir={saw}.cache"
        command = (
            f"{kubectl} get --raw '/api/v1/pods?fieldSelector=spec.nodeName={node}' > {saw}.pods && "
            f"{kubectl} get --raw /api/v1/nodes/{node} > {saw}.node"
        )
        options = ("-p", "mg_h100", "-q", self.qos(customer, "guaranteed"), "--gpus=8", "-t", "5", "-w", node)
        return self.sbatch(customer, *options, command=command)

    def assert_had_it_alone(self, job, node):
        self.job_when(job, "COMPLETED")
        pods, seen = (
            json.loads((self.secrets_dir / f"saw-{node}.{x}").read_text()) for x in ("pods", "node")
        )
        assert pods["items"] == []
        assert seen["spec"]["unschedulable"]
        assert names.TENANT not in seen["metadata"].get("labels", {})


@pytest.fixture(scope="module")
def guarded(kubernetes):
    with stack.open_folder() as folder:
        guard = InstalledGuard(folder, kubernetes)
        # Alloc is the part of a deployed cluster's PrologFlags=Contain that needs no cgroups.
        hooks = {"Prolog": guard.script, "Epilog": guard.script, "PrologFlags": "Alloc"}
        with (
            mock.patch.dict(slurm_conf.ONE_MACHINE, hooks),
            stack.slurm_clusters(
                {"lab": [*((node, "h100", 8) for node in NODES), (PLAIN, None, 0)]}
            ) as clusters,
        ):
            yield clusters, guard


@pytest.fixture
def lab(db, guarded, kubernetes, sshd, unscoped, settings, tmp_path):
    clusters, guard = guarded
    cache.clear()
    kubernetes.disown()
    settings.SECRETS_DIR = str(tmp_path)
    for node in (ONE, TWO, THREE):
        kubernetes.add_node(node, cordoned=False)
    kubernetes.add_node(PLAIN, gpus=0)
    access = sshd.access | {"kubeconfig": str(kubernetes.kubeconfig)}
    with kubernetes.kubelets() as stuck, LendingLab(clusters, tmp_path, access) as joined:
        joined.stuck, joined.guard = stuck, guard
        tend_overlay(joined.cluster)
        yield joined
        stuck.clear()
        guard.set()
    for node in (ONE, TWO, THREE, PLAIN):
        kubernetes.api.delete("Node", node)
    kubernetes.disown()


def test_a_member_borrows_a_node_runs_pods_on_it_and_slurm_gets_it_back_only_when_empty(
    lab, kubernetes, monkeypatch, tmp_path
):
    acme, rival = lab.customer(), lab.customer("rival", reserved={"h100": 8})
    assert all(kubernetes.api.get("Node", node)["spec"]["unschedulable"] for node in (ONE, TWO, THREE))
    (loan,) = borrow_nodes(acme.member, acme.project, tier="flexible", time="30")
    lab.step()

    # Its pods are asked for before there is any quota, so their controller has to be woken.
    answer_for_the_site_worker(monkeypatch)
    (config := tmp_path / "member").write_text(request_kubeconfig(acme.member).kubeconfig)
    wanted = json.dumps(deployment("train", "", pod_spec(acme.slug, gpus=4), replicas=2))
    done = kubernetes.kubectl("create", "--validate=false", "-f", "-", kubeconfig=config, stdin=wanted)
    assert done.returncode == 0, done.stderr
    loan = lab.loan_when(loan, "lent")
    node, job = loan.node, loan.workload.slurm_job_id
    lab.until(lambda: len(pods_on(kubernetes, node)) == 2, "the scheduler to bind both pods")
    running_on(kubernetes, node, 2)
    assert node != NOT_IN_KUBERNETES
    assert lab.node_state(node).startswith("allocated")
    assert kubernetes.api.get("Node", node)["metadata"]["labels"][names.TENANT] == acme.slug

    lab.stuck.set()
    assert take_back(lab.staff, loan).state == "returning"
    lab.until(lambda: lab.job(job).startswith("COMPLETING"), "the Epilog")
    witness = lab.witness(rival, node, kubernetes)
    time.sleep(3)  # three of Slurm's cycles
    assert [pod["metadata"]["deletionGracePeriodSeconds"] for pod in pods_on(kubernetes, node)] == [30, 30]
    assert lab.job(job).startswith("COMPLETING")
    assert lab.job(witness).startswith("PENDING")
    lab.stuck.clear()
    lab.assert_had_it_alone(witness, node)

    lab.loan_when(loan, "returned")
    seconds = int(lab.run("sacct", "-nXP", "-j", str(job), "-o", "ElapsedRaw"))
    rows = UsageRow.objects.filter(workload=loan.pk, meter=Meter.GPU_SECONDS, tier="flexible", project="main")
    assert rows.aggregate(total=Sum("quantity"))["total"] == 8 * seconds > 0
    told = AuditEntry.objects.filter(subject=loan.pk, action__startswith="loan.").order_by("id")
    assert [entry.action for entry in told] == ["loan.ask", "loan.open", "loan.take_back", "loan.close"]
    assert kubernetes.api.get("ResourceQuota", "moorage", loan.namespace)["spec"]["hard"]["pods"] == "0"


def test_with_moorage_down_preemption_and_the_time_limit_take_nodes_back_and_a_failure_drains(
    lab, kubernetes
):
    """All at once, because Slurm looks at time limits only twice a minute."""
    acme, rival = lab.customer(), lab.customer("rival", reserved={"h100": 16})
    asked = [
        borrow_nodes(acme.member, acme.project, node=node, tier="reclaimable", time="30")[0]
        for node in (ONE, TWO, THREE)
    ]
    preempted, timed, wedged = (lab.loan_when(loan, "lent") for loan in asked)
    kubernetes.api.apply(deployment("train", timed.namespace, pod_spec(acme.slug, gpus=8), replicas=3))
    lab.until(lambda: all(pods_on(kubernetes, node) for node in (ONE, TWO, THREE)), "a pod on each node")

    # From here, nothing of Moorage's runs.
    lab.run("scontrol", "update", f"JobId={timed.workload.slurm_job_id}", "EndTime=now+1")
    lab.assert_had_it_alone(lab.witness(rival, ONE, kubernetes), ONE)
    assert lab.job(preempted.workload.slurm_job_id).startswith("PREEMPTED")
    lab.job_when(timed.workload.slurm_job_id, "TIMEOUT")
    lab.assert_had_it_alone(lab.witness(rival, TWO, kubernetes), TWO)

    lab.stuck.set()
    lab.guard.set(patience_seconds=1)
    lab.run("scancel", str(wedged.workload.slurm_job_id))
    until(lambda: lab.node_state(THREE).startswith("drained Epilog error"), "Slurm to drain the node")
    assert kubernetes.api.get("Node", THREE)["spec"]["unschedulable"]
    lab.guard.set()
    lab.run("scontrol", "update", f"NodeName={THREE}", "State=RESUME")
    witness = lab.witness(rival, THREE, kubernetes)
    lab.job_when(witness, "RUNNING")  # in its Prolog, which waits for the pod
    time.sleep(1)
    lab.stuck.clear()
    lab.assert_had_it_alone(witness, THREE)

    ended = lab.loan_when(timed, "returned").workload
    assert (ended.state, ended.reason) == ("succeeded", "The loan ran for all of its time.")
    lab.loan_when(wedged, "returned")
    again = lab.loan_when(preempted, "lent")
    assert [attempt.state for attempt in again.workload.attempts.all()] == ["preempted", "running"]
    lab.until(lambda: pods_on(kubernetes, ONE), "a pod to come back")


def test_a_node_without_gpus_is_lent_too_and_a_job_that_copies_its_tag_opens_no_node(lab, kubernetes):
    acme, rival = lab.customer(), lab.customer("rival")
    (loan,) = borrow_nodes(acme.member, acme.project, gpu_model="none")
    tag = lab.loan_when(loan, "lent").workload.attempts.get().tag
    options = ("-p", "mg_h100", "-q", lab.qos(rival, "flexible"), "--gpus=8", "--exclusive", "-t", "5")
    copy = lab.sbatch(rival, *options, "-w", TWO, f"--comment={tag}")

    def about():
        return kubernetes.api.get("Node", TWO)

    lab.until(lambda: about()["metadata"].get("annotations", {}).get(guard_program.STAMP) == str(copy), "it")
    lab.step()
    assert about()["spec"]["unschedulable"]
    assert names.TENANT not in about()["metadata"].get("labels", {})
    assert lab.loan_when(loan, "lent").node == PLAIN
