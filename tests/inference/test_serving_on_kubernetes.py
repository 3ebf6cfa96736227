"""A real control plane, the real gateway and runner, and a stand-in for kubelets and kube-proxy."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import openai
import pytest
from django.core.cache import cache

from federation.actions.volumes import create_volume
from federation.kubernetes.client import manifest
from federation.slurm.ssh import close_connections
from inference import pod_output
from inference.actions.endpoints import create_model, retire_endpoint
from inference.actions.keys import create_key
from inference.actions.metering import keep_ledger
from inference.actions.scaling import scale
from inference.actions.services import update_service
from inference.models import Call, Replica
from inference.reading.catalogue import service_url
from inference.site.attending import look
from inference.site.proving import condition_at
from portal.sandbox import slurm_conf
from scheduling import queues
from scheduling.actions.stopping import cancel_workload
from scheduling.lending.loans import borrow_nodes, find_loan, take_back
from scheduling.lending.tending import tend_overlay
from scheduling.models import Attempt
from scheduling.output import read_output
from tenants.models import UsageRow
from tests.inference.runner.fake_hub import FakeHub
from tests.support import configs, stack
from tests.support.gateway import running_gateway
from tests.support.kubelet import NO_SUCH_IMAGE, loopback_plane, running_kubelet
from tests.support.lab import Lab
from tests.support.lending import InstalledGuard
from tests.support.pods import FILES, ON_KUBERNETES, Pods, add_claim, stand_in_engine
from tests.support.serving import call, live
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("pods")

NODE = "lab-h100-1"
COUNT = {"model": "small", "messages": [{"role": "user", "content": "Count"}]}
AGENT = f"""python3 -c 'import json, os; json.dump(dict(os.environ), open("env.json", "w"))' && {FILES}"""


@pytest.fixture(scope="module")
def plane():
    with loopback_plane() as running:
        yield running


@pytest.fixture
def kubelet(plane):
    with running_kubelet(plane) as running:
        yield running
        for found in plane.api.list("Deployment"):
            plane.api.delete("Deployment", found["metadata"]["name"], found["metadata"]["namespace"])
        until(lambda: not plane.api.list("Pod"), "the pods to go")


@pytest.fixture
def pods(world, unscoped, plane, kubelet, settings, tmp_path):
    settings.SECRETS_DIR = str(tmp_path)
    return Pods(world, plane, kubelet, tmp_path)


@pytest.fixture
def lab(committed, unscoped, plane, kubelet, sshd, settings, tmp_path):
    """One node that is in real Slurm and in Kubernetes, with the guard as its Prolog and Epilog."""
    cache.clear()
    plane.disown()
    plane.add_node(NODE)
    kubelet.serve_node(NODE)
    settings.SECRETS_DIR = str(tmp_path)
    access = sshd.access | {"kubeconfig": str(plane.kubeconfig), "tunnel_host": "127.0.0.1"}
    with stack.open_folder() as folder:
        guard = InstalledGuard(folder, plane)
        hooks = {"Prolog": guard.script, "Epilog": guard.script, "PrologFlags": "Alloc"}
        with (
            mock.patch.dict(slurm_conf.ONE_MACHINE, hooks),
            stack.slurm_clusters({"lab": [(NODE, "h100", 8)]}) as clusters,
            OverlaidLab(clusters, tmp_path, access) as joined,
        ):
            yield joined


class OverlaidLab(Lab):
    def step(self):
        super().step()
        tend_overlay(self.cluster)
        scale()
        look(self.cluster)


def add_volume(pods):
    root = pods.weights.parent
    (root / "state").mkdir()
    where = {"path": str(root), "state_path": str(root / "state"), "clusters": ["hq"]}
    create_volume(pods.world.staff, "shared", kind="nfs", public=True, **where)
    return root


def node_of(pods, customer, replica):
    return pods.api.get("Pod", replica.pod, customer.namespace)["spec"]["nodeName"]


def test_a_model_is_served_on_a_node_that_slurm_lends_and_its_gpus_are_billed_once(
    lab, plane, kubelet, tmp_path
):
    acme = lab.customer()
    stand_in_engine(kubelet, tmp_path)
    tend_overlay(lab.cluster)
    (loan,) = borrow_nodes(acme.member, acme.project, time="30")
    lab.until(lambda: find_loan(lab.staff, loan.pk).state == "lent", "the node to be lent")
    (cached := tmp_path / "cache").mkdir()
    add_claim(plane.api, loan.namespace, "moorage-weights", cached)
    weights = {"source": "org/small", "file": "model.gguf", "config": configs.SMOLLM2}
    model = create_model(acme.admin, "small", project=acme.project, **weights, **ON_KUBERNETES)

    with FakeHub() as hub, running_gateway() as url, ThreadPoolExecutor(1) as threads:
        hub.repositories["org/small"], hub.token = {"model.gguf": b"GGUF"}, "hf_secret"
        access = {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.token}
        plane.api.create(manifest("Secret", "moorage-hub", loan.namespace, stringData=access))
        key = create_key(acme.member, acme.project)[1]
        chat = openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=90).chat.completions
        asked = threads.submit(chat.create, **COUNT, max_tokens=2)
        lab.until(asked.done, "the answer")
        assert asked.result().choices[0].message.content == "0 1 "
    (replica,) = live(model)
    assert (replica.node, lab.run("squeue", "--all", "-h", "-o", "%N")) == (NODE, NODE)
    assert [path.read_bytes() for path in cached.rglob("model.gguf")] == [b"GGUF"]

    take_back(lab.staff, loan)
    lab.until(lambda: find_loan(lab.staff, loan.pk).state == "returned" and not live(model), "the node back")
    assert [plane.api.list(kind, loan.namespace) for kind in ("Deployment", "Service")] == [[], []]
    replica.workload.refresh_from_db()
    assert replica.workload.cause == "preempted"
    keep_ledger()
    ledger = UsageRow.objects.order_by()
    assert set(ledger.filter(meter="gpu_seconds").values_list("workload", flat=True)) == {loan.pk}
    tokens = ledger.filter(model="small", project="main").values_list("meter", "quantity")
    assert sorted(tokens) == [("input_tokens", 3), ("output_tokens", 2)]


def test_a_request_starts_a_pod_is_metered_and_finishes_while_its_node_is_taken_back(committed, pods):
    acme, other = pods.customer(), pods.customer()
    first_loan = pods.lend(acme, "hq-h100-1")
    pods.lend(other, "hq-a100-1")  # the smaller card, which it would otherwise prefer
    add_claim(pods.api, acme.namespace, "volume-shared", add_volume(pods))
    model = pods.model(acme, arguments=["--pace", "0.08"], max_replicas=2)
    pods.step()
    assert pods.objects(acme) == {}

    with running_gateway() as url, ThreadPoolExecutor(1) as threads:
        key = create_key(acme.member, acme.project)[1]
        chat = openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=90).chat.completions
        asked = threads.submit(chat.create, **COUNT, max_tokens=2)
        pods.until(asked.done, "the answer")
        assert asked.result().choices[0].message.content == "0 1 "

        (first,) = pods.reach(model, "ready")
        (service,) = pods.objects(acme)["Service"]
        assert (asked.result().id, first.host) == (first.pk, service["spec"]["clusterIP"])
        assert node_of(pods, acme, first) == first.node == "hq-h100-1"
        until(lambda: pods.objects(acme)["Deployment"][0]["status"].get("readyReplicas"), "its probe")
        (quota,) = pods.api.list("ResourceQuota", acme.namespace)
        assert quota["status"]["used"]["requests.nvidia.com/gpu"] == "1"
        assert condition_at(first.host, first.port, "wanother00") == ""

        pods.lend(acme, "hq-h100-2")
        stream = chat.create(**COUNT, max_tokens=30, stream=True)
        begun = next(stream).choices[0].delta.content
        pods.take_back(first_loan)
        pods.until(lambda: Replica.objects.get(pk=first.pk).state != "ready", "it to leave the routes")
        asked = threads.submit(chat.create, **COUNT, max_tokens=1)
        pods.until(asked.done, "its successor's answer")
        rest = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
        assert begun + rest == "".join(f"{number} " for number in range(30))
        pods.until(lambda: [replica.pk for replica in live(model)] == [asked.result().id], "the first to end")
        assert node_of(pods, acme, live(model)[0]) == "hq-h100-2"

    first.workload.refresh_from_db()
    model.refresh_from_db()
    assert (first.workload.cause, model.failures) == ("preempted", 0)
    keep_ledger()
    assert set(Call.objects.values_list("outcome", "estimated")) == {("answered", False)}
    assert sorted(UsageRow.objects.values_list("meter", "quantity")) == [
        *[("input_tokens", 3)] * 3,
        *(("output_tokens", count) for count in (1, 2, 30)),
    ]
    assert not Attempt.objects.exists()

    retire_endpoint(acme.admin, model)
    pods.until(lambda: not live(model) and not pods.objects(acme), "all of its objects to go")


def test_an_agent_is_called_through_the_gateway_and_the_tunnel_and_its_key_ends_with_it(
    committed, pods, sshd, settings, monkeypatch
):
    pods.set_access(**sshd.access, tunnel_host="127.0.0.1")
    acme = pods.customer()
    with running_gateway() as settings.GATEWAY_URL:
        agent = pods.service(acme, "9-lives", command=AGENT, environment={"MINE": "a $(HOME) secret"})
        pods.reach(agent, "failing", f"No node that can hold it is lent to {acme.project}.")
        pods.lend(acme, "hq-h100-1")
        (replica,) = pods.reach(agent, "ready")
        assert replica.host == "127.0.0.1" != replica.node_address
        assert "a $(HOME) secret" not in json.dumps(pods.objects(acme))

        def get(url, key):
            return httpx.get(url, headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=60)

        key, page = create_key(acme.member, acme.project)[1], f"{service_url(agent)}env.json"
        assert get(page, "wrong").status_code == 401
        given = get(page, key).json()
        assert (given["MINE"], "MOORAGE_SECRET" in given) == ("a $(HOME) secret", False)
        models = f"{given['OPENAI_BASE_URL']}/models"
        assert get(models, given["OPENAI_API_KEY"]).status_code == 200

        # The tunnel is mended while Kubernetes can't be asked, too.
        close_connections()
        (pods.secrets_dir / "kubeconfig").unlink()
        pods.step()
        assert call(live(agent)[0], "/env.json") == given
        pods.set_access(**sshd.access, tunnel_host="127.0.0.1")

        def site_worker(task, queue, arguments, expires):
            pod_output.answer(replica, *arguments[1:])
            return True

        with monkeypatch.context() as patched:
            patched.setattr(queues, "send", site_worker)
            assert "GET /env.json" in read_output(replica.workload).text
            assert read_output(replica.workload, offset=-4).text == "0 -\n"

        update_service(acme.admin, agent, environment={"MINE": "another"})
        pods.until(lambda: replica not in live(agent), "its successor to take over")
        assert get(page, key).json()["MINE"] == "another"
        until(lambda: get(models, given["OPENAI_API_KEY"]).status_code == 401, "its key to end")
    replica.workload.refresh_from_db()
    output = read_output(replica.workload)
    assert ("GET /env.json" in output.text, output.complete) == (True, True)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((replica.host, replica.port))


def test_what_keeps_a_pod_from_serving_is_shown_and_what_is_meddled_with_is_replaced(pods):
    acme, other = pods.customer(), pods.customer()
    pods.lend(acme, "hq-h100-1")
    pods.lend(other, "hq-h100-2")
    add_volume(pods)
    crashing = pods.service(acme, "crashing", command="echo 'error: no such table'; exit 3")
    unpulled = pods.service(acme, "unpulled", image=NO_SUCH_IMAGE)
    unclaimed = pods.service(acme, "unclaimed", volumes=["shared"])
    slow = pods.service(acme, "slow", command="sleep 600")
    whole = pods.service(acme, "whole", gpus=8, cpus=1, memory="1G")
    pods.reach(
        crashing, "failing", "The service ended with status 3 as it was starting: error: no such table"
    )
    assert "no such table" in read_output(crashing.replicas.last().workload).text
    pods.reach(unpulled, "failing", "Its image can't be pulled.")
    pods.reach(unclaimed, "loading", 'persistentvolumeclaim "volume-shared" not found')
    pods.reach(slow, "loading", "Starting the service")
    for service in (crashing, unpulled, unclaimed, slow):
        retire_endpoint(acme.admin, service)

    (first,) = pods.reach(whole, "ready")
    pods.api.patch("Deployment", f"whole-{first.pk}", {"spec": {"replicas": 0}}, acme.namespace)
    pods.until(lambda: [r.state for r in live(whole) if r != first] == ["ready"], "another")
    second = live(whole)[-1]
    pods.api.delete("Service", f"whole-{second.pk}", acme.namespace)
    pods.until(lambda: second not in live(whole), "the second to end")
    assert "changed or deleted in Kubernetes" in Replica.objects.get(pk=second.pk).reason

    pods.reach(whole, "ready")
    extra = pods.service(acme, "extra", gpus=1)
    pods.reach(extra, "loading", "exceeded quota")
    retire_endpoint(acme.admin, whole)
    (replica,) = pods.reach(extra, "ready")
    exposed = pods.plane.kubectl(
        "expose", "-n", acme.namespace, f"deploy/extra-{replica.pk}", "--name=a-copy"
    )
    assert exposed.returncode == 0, exposed.stderr

    Replica.objects.filter(pk=replica.pk).update(state="ended", ended_at=replica.ready_at)
    retire_endpoint(acme.admin, extra)
    pods.until(lambda: list(pods.objects(acme)) == ["Service"], "what no replica owns to go")
    pods.step()
    assert [found["metadata"]["name"] for found in pods.objects(acme)["Service"]] == ["a-copy"]


def test_a_stateful_service_never_has_two_pods_and_keeps_its_folder(pods):
    acme = pods.customer()
    pods.lend(acme, "hq-a100-1")
    add_claim(pods.api, acme.namespace, "volume-shared", add_volume(pods))
    lingering = "trap 'sleep 2; exit' TERM; python3 -m http.server --bind $HOST $PORT & wait"
    command = f"cd $MOORAGE_STATE_DIR; echo $MOORAGE_WORKLOAD >> runs; {lingering}"
    notes = pods.service(acme, "notes", command=command, volumes=["shared"], stateful=True)
    (first,) = pods.reach(notes, "ready")
    cancel_workload(acme.admin, first.workload)

    def replaced():
        assert len(pods.api.list("Pod", acme.namespace)) <= 1
        return [replica.state for replica in live(notes) if replica != first] == ["ready"]

    pods.until(replaced, "its successor")
    with open(f"{notes.state_folder}/runs") as runs:
        assert runs.read().split() == [first.pk, live(notes)[0].pk]
