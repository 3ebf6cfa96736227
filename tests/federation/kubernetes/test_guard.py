"""The guard as Slurm runs it, with its own token, against a real API server."""

import ast
import secrets
from pathlib import Path

import pytest

from federation.kubernetes import guard as program
from federation.kubernetes.client import Kubernetes, manifest
from federation.kubernetes.errors import Rejected, Stale
from federation.kubernetes.kubeconfig import Kubeconfig
from federation.kubernetes.nodes import open_node, read_nodes
from tests.support import stack
from tests.support.lending import InstalledGuard, pod_spec, pods_on, running_on, wait_for_namespace

TAG = "moorage:abc:1:loan"


@pytest.fixture
def guard(kubernetes, tmp_path):
    return InstalledGuard(tmp_path, kubernetes)


@pytest.fixture
def node(kubernetes):
    name = f"node-{secrets.token_hex(3)}"
    kubernetes.add_node(name, cordoned=False)
    yield name
    kubernetes.api.delete("Node", name)


@pytest.fixture
def lent(kubernetes, guard, node):
    assert guard.run("prolog", node, 7, TAG).returncode == 0
    open_node(kubernetes.api, read_nodes(kubernetes.api)[node], "acme", "abc")
    return node


def put_pod(kubernetes, node, namespace, name, gpus=0, **about):
    kubernetes.api.apply(manifest("Namespace", namespace))
    wait_for_namespace(kubernetes, namespace)
    spec = pod_spec("acme", gpus, nodeName=node, terminationGracePeriodSeconds=86400)
    pod = manifest("Pod", name, namespace, {"app": name}, spec=spec)
    pod["metadata"] |= about
    return kubernetes.api.create(pod)


def nowhere():
    return f"https://127.0.0.1:{stack.free_ports()}"


def test_it_is_python_3_6():
    ast.parse(Path(program.__file__).read_text(), feature_version=(3, 6))


def test_a_nodes_first_job_closes_it_and_later_jobs_need_no_api_server(kubernetes, guard, node):
    assert guard.run("prolog", node, 1).returncode == 0
    assert read_nodes(kubernetes.api)[node].closed
    guard.set(server=nowhere(), patience_seconds=0)
    for context, job, comment in ("epilog", 1, ""), ("prolog", 2, ""), ("prolog", 3, TAG), ("epilog", 3, TAG):
        assert guard.run(context, node, job, comment).returncode == 0
    assert read_nodes(kubernetes.api)[node].job == ""


def test_an_opening_that_arrives_after_the_epilog_loses(kubernetes, guard, node):
    guard.run("prolog", node, 7, TAG)
    stamped = read_nodes(kubernetes.api)[node]
    assert stamped.job == "7"
    assert guard.run("epilog", node, 7).returncode == 0
    with pytest.raises(Stale):
        open_node(kubernetes.api, stamped, "acme", "abc")
    now = read_nodes(kubernetes.api)[node]
    assert (now.closed, now.job) == (True, "")


def test_nothing_that_a_tenant_can_write_keeps_a_pod_but_the_operators_agents_stay(kubernetes, guard, lent):
    ours, theirs = f"agents-{lent}", f"mg-{lent}"
    kubernetes.api.apply(manifest("Namespace", ours))
    # An owner of a version that the garbage collector doesn't know, so that it leaves the pods alone.
    owner = {"ownerReferences": [{"apiVersion": "apps/v0", "kind": "DaemonSet", "name": "x", "uid": "1"}]}
    put_pod(kubernetes, lent, ours, "network", **owner)
    put_pod(kubernetes, lent, ours, "burn-in", gpus=1, **owner)
    put_pod(kubernetes, lent, theirs, "posing", **owner)
    put_pod(kubernetes, lent, theirs, "budgeted")
    put_pod(kubernetes, lent, theirs, "final", finalizers=["example.com/never"])
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "budgeted"}}}
    kubernetes.api.create(manifest("PodDisruptionBudget", "never", theirs, spec=budget))
    with kubernetes.kubelets():
        running_on(kubernetes, lent, 5)
        done = guard.run("epilog", lent, 7)
    assert done.returncode == 0, done.stderr
    left = {pod["metadata"]["name"]: pod["status"]["phase"] for pod in pods_on(kubernetes, lent)}
    assert left == {"network": "Running", "final": "Failed"}


def test_after_a_crash_no_job_starts_until_the_pods_have_gone(kubernetes, guard, lent):
    put_pod(kubernetes, lent, f"mg-{lent}", "train")
    guard.set(patience_seconds=0, server=nowhere())
    done = guard.run("prolog", lent, 8)
    assert (done.returncode, "gave no answer" in done.stderr) == (1, True)
    guard.set(patience_seconds=0)
    done = guard.run("prolog", lent, 8)
    assert (done.returncode, f"it still has pod mg-{lent}/train" in done.stderr) == (1, True)
    guard.set()
    with kubernetes.kubelets():
        assert guard.run("prolog", lent, 8).returncode == 0
    assert pods_on(kubernetes, lent) == []


@pytest.mark.parametrize(
    "cgroup",
    [
        "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{0}.slice/cri-containerd-a1.scope",
        "4:devices:/kubepods/besteffort/pod{1}/a1",
    ],
    ids=["systemd", "cgroupfs"],
)
def test_a_pod_that_was_deleted_by_force_holds_the_node_while_its_process_runs(guard, lent, cgroup):
    uid = "0f6c2a9e-3b1d-4c58-9a7e-5d2f8b1c6e40"
    (guard.proc / "4242").mkdir()
    (guard.proc / "4242/cgroup").write_text(cgroup.format(uid.replace("-", "_"), uid))
    guard.set(patience_seconds=0)
    done = guard.run("epilog", lent, 7)
    assert (done.returncode, "it still has process 4242" in done.stderr) == (1, True)
    (guard.proc / "4242/cgroup").write_text("0::/system.slice/sshd.service")
    assert guard.run("epilog", lent, 7).returncode == 0


def test_an_earlier_jobs_epilog_leaves_a_loan_alone(kubernetes, guard, lent):
    assert guard.run("epilog", lent, 6).returncode == 0
    assert read_nodes(kubernetes.api)[lent].open_to("acme", "abc")


def test_a_node_that_kubernetes_lacks_runs_jobs_but_one_with_bad_settings_does_not(guard):
    assert guard.run("prolog", "stranger", 1).returncode == 0
    guard.set(grace="30")
    done = guard.run("prolog", "stranger", 2)
    assert (done.returncode, "guard.json can't be used: it needs server" in done.stderr) == (1, True)


def test_its_token_reads_no_secret_and_only_root_reads_its_token(guard, kubernetes, tmp_path):
    config = Kubeconfig(**{key: guard.usual[key] for key in ("server", "authority", "token")})
    with Kubernetes(config) as kube, pytest.raises(Rejected, match="forbidden"):
        kube.list("Secret")
    (again := tmp_path / "again").mkdir()
    assert InstalledGuard(again, kubernetes).usual["token"] == guard.usual["token"]
    assert guard.written_mode == 0o600
