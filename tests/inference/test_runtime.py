"""Choosing Kubernetes, and the autoscaler's part in it, on rows. test_serving_on_kubernetes.py has pods."""

import json
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from federation.actions.volumes import create_volume
from federation.kubernetes.runtime import read_pod
from federation.kubernetes.runtime_manifests import manifests
from federation.models import Cluster, Overlay
from inference.actions.endpoints import create_model, update_model
from inference.actions.moving import move_endpoint
from inference.actions.pods import show_pod
from inference.actions.replicas import UNDRAINED, move
from inference.actions.scaling import scale
from inference.actions.services import create_service, update_service
from inference.counters import redis
from inference.gateway import names
from inference.models import Endpoint, Replica
from inference.reading.pod_recipes import launch_of
from scheduling.actions.membership import finish_removal
from scheduling.models import Loan, Workload
from scheduling.reading.fleet import Fleet
from scheduling.reading.house import house_project
from tenants.actions.projects import create_project
from tenants.admin.cells import list_url, page_url
from tenants.errors import Conflict, Forbidden, Refused
from tests.support import configs, rows
from tests.support.pages import signed_in, visitor, words
from tests.support.pods import ON_KUBERNETES, lend_on_rows
from tests.support.serving import live, make_ready, report

pytestmark = pytest.mark.usefixtures("unscoped")
SMALL = {"source": "org/small", "config": configs.SMOLLM2}


@pytest.fixture
def acme(world):
    Overlay.objects.create(cluster=Cluster.objects.get(name="hq"))
    return world.customer("acme")


def service(acme, name="agent", **settings):
    return create_service(acme.admin, acme.project, name, command="serve", **ON_KUBERNETES | settings)


def scaled(endpoint):
    scale()
    endpoint.refresh_from_db()
    return [(replica.runtime, replica.state) for replica in live(endpoint)]


def run_on(replica, node):
    """As its site worker would record it."""
    show_pod(replica, Workload.State.RUNNING, "")
    place = {"pod": f"pod-{replica.pk}", "node": node, "host": "127.0.0.1", "port": 1024}
    move(replica, UNDRAINED, state="ready", ready_at=timezone.now(), **place)
    return replica


def later(seconds):
    gone = timedelta(seconds=seconds)
    Endpoint.objects.update(**{name: F(name) - gone for name in ("scaled_at", "used_at", "needed_at")})
    Replica.objects.update(**{name: F(name) - gone for name in ("created_at", "ready_at", "drained_at")})
    Workload.objects.update(ended_at=F("ended_at") - gone)
    redis().delete(names.LAST_USED)


def test_what_could_never_run_in_a_pod_is_refused(acme, world):
    create_volume(world.staff, "far", kind="nfs", path="/far", clusters=["campus"], public=True)
    for settings, why in [
        ({"image": ""}, "needs an image"),
        ({"image": "/images/server.sqsh"}, "needs an image"),
        ({"image": "registry#team/server"}, "needs an image"),
        ({"runtime": "nomad"}, "not a valid choice"),
        ({"cluster": "campus"}, "campus has no Kubernetes"),
        ({"gpus": 9}, "can never run"),
        ({"gpus": -1}, "gpus"),
        ({"gpu_model": "l40s"}, "can never run"),
        ({"memory": "lots"}, "lots"),
        ({"volumes": ["far"]}, "can never run"),
        ({"volumes": ["theirs"]}, "no volume 'theirs'"),
        ({"environment": {"A B": "1"}}, "can't name a variable"),
    ]:
        with pytest.raises(Refused, match=why):
            service(acme, **settings)
    for settings, why in [
        ({"url": "http://127.0.0.1:9/v1"}, "has no replicas"),
        ({"source": "/opt/weights"}, "outside a volume"),
        (SMALL | {"gpu_model": "l40s"}, "no l40s GPUs"),
        (SMALL | {"config": configs.LLAMA_405B}, "fits no GPUs"),
    ]:
        with pytest.raises(Refused, match=why):
            create_model(world.staff, "chat", **ON_KUBERNETES | settings)
    service(acme, image=f"registry.example:5000/team/server:1.2@sha256:{'0' * 64}")
    on_slurm = create_service(acme.admin, acme.project, "other", command="serve")
    with pytest.raises(Forbidden, match="only its tenant"):
        update_service(world.staff, on_slurm, **ON_KUBERNETES)
    Overlay.objects.all().delete()
    with pytest.raises(Refused, match="No cluster has Kubernetes"):
        service(acme, "third")


def test_a_replica_waits_for_its_own_projects_loan_and_follows_it(acme, world):
    lend_on_rows(create_project(world.staff, acme.tenant, "second", "Second"), "hq", "hq-h100-2")
    agent = service(acme, gpus=2)
    assert (scaled(agent), agent.state) == ([], "failing")
    assert agent.reason == "No node that can hold it is lent to acme/main. It starts as soon as one is."

    loan = lend_on_rows(acme.project, "hq", "hq-h100-1")
    assert (scaled(agent), agent.failures) == ([("kubernetes", "pending")], 0)
    (first,) = live(agent)
    assert (first.workload.attempts.count(), first.workload.unplaced) == (0, False)
    pod = manifests(launch_of(first, Fleet(timezone.now())))[-1]["spec"]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {
        "cpu": "16",
        "memory": "128000Mi",
        "nvidia.com/gpu": "2",
    }
    assert ("hq-h100-1" in str(pod["affinity"]), "hq-a100-1" in str(pod["affinity"])) == (True, False)

    Loan.objects.filter(pk=loan.pk).update(open=False)
    lend_on_rows(acme.project, "campus", "campus-l40s-1")
    assert scaled(agent) == [("kubernetes", "draining"), ("kubernetes", "pending")]
    assert (live(agent)[1].workload.cluster.name, live(agent)[1].workload.gpu_model) == ("campus", "l40s")
    later(20)  # its site worker has not come
    assert scaled(agent) == [("kubernetes", "pending")]


def test_a_shared_model_scales_out_over_the_operators_nodes_and_back_to_nothing(acme, world):
    large = {"source": "org/large", "config": configs.LLAMA_70B, "idle_seconds": 100}
    model = create_model(world.staff, "chat", **large, **ON_KUBERNETES)
    lend_on_rows(acme.project, "hq", "hq-h100-1")
    report(model, waiting=1)
    assert (scaled(model), "acme" in model.reason, model.state) == ([], False, "failing")

    lend_on_rows(house_project(), "hq", "hq-h100-2")
    scale()
    first = run_on(live(model)[0], "hq-h100-2")
    assert (first.workload.project, first.workload.gpus) == (house_project(), 4)
    later(40)
    report(model, waiting=9, longest_wait=5)
    assert scaled(model) == [("kubernetes", "ready"), ("kubernetes", "pending")]
    run_on(live(model)[1], "hq-h100-2")
    report()
    for _ in range(4):
        later(200)
        scale()
    assert (scaled(model), model.state) == ([], "unloaded")


def test_an_idle_replica_is_swapped_out_of_a_full_node_for_one_that_is_waited_for(acme):
    lend_on_rows(acme.project, "hq", "hq-h100-1")
    idle, wanted = (service(acme, name, gpus=8, serving="on-demand") for name in ("idle", "wanted"))
    report(idle, waiting=1)
    scale()
    run_on(live(idle)[0], "hq-h100-1")
    report(wanted, waiting=1)
    scale()
    later(20)
    report(wanted, waiting=1, longest_wait=20)
    assert scaled(idle) == [("kubernetes", "draining")]


def test_changing_the_runtime_leaves_no_gap_either_way(acme):
    model = create_model(acme.admin, "ours", project=acme.project, serving="always-on", **SMALL)
    scale()
    on_slurm = make_ready(live(model)[0])
    update_model(acme.admin, model, **ON_KUBERNETES)
    assert (scaled(model), model.state) == ([("slurm", "ready")], "ready")
    lend_on_rows(acme.project, "hq", "hq-h100-2")
    assert scaled(model) == [("slurm", "ready"), ("kubernetes", "pending")]
    run_on(live(model)[1], "hq-h100-2")
    assert scaled(model) == [("slurm", "draining"), ("kubernetes", "ready")]
    rows.end(on_slurm.workload)
    with pytest.raises(Conflict, match="Set its cluster to campus"):
        move_endpoint(acme.admin, model, "campus")
    update_model(acme.admin, model, runtime="slurm", image="")
    assert scaled(model) == [("kubernetes", "ready"), ("slurm", "pending")]


def test_a_lost_clusters_replica_is_replaced_but_a_stateful_one_waits_for_its_removal(acme, world):
    where = {"path": "/shared", "state_path": "/shared/state", "clusters": ["hq", "campus"]}
    create_volume(world.staff, "shared", kind="nfs", public=True, **where)
    lend_on_rows(acme.project, "hq", "hq-h100-1")
    agent, notes = service(acme), service(acme, "notes", stateful=True, volumes=["shared"])
    scale()
    for each in (agent, notes):
        run_on(live(each)[0], "hq-h100-1")
    lend_on_rows(acme.project, "campus", "campus-h100-1")
    rows.lose("hq")
    report()
    for _ in range(3):
        scale()
        later(700)
    assert [replica.workload.cluster.name for replica in live(agent)] == ["campus"]
    assert scaled(notes) == [("kubernetes", "draining")]
    finish_removal(world.staff, Cluster.objects.get(name="hq"))
    assert scaled(notes) == [("kubernetes", "pending")]


def test_a_replica_leaves_the_routes_with_its_loan_and_ends_with_its_overlay(acme):
    loan, agent = lend_on_rows(acme.project, "hq", "hq-h100-1"), service(acme)
    scale()
    run_on(live(agent)[0], "hq-h100-1")
    assert scaled(agent) == [("kubernetes", "ready")]
    Workload.objects.filter(pk=loan.pk).update(cancelled_by="staff")
    assert (scaled(agent), live(agent)[0].reason) == (
        [("kubernetes", "draining")],
        "The loan of its node is over.",
    )
    Overlay.objects.all().delete()
    assert (scaled(agent), agent.state) == ([], "failing")


def test_a_pods_account_names_no_other_tenant_and_tells_memory_from_a_crash():
    about = {"metadata": {"name": "pod"}, "spec": {}}
    message = (
        "0/2 nodes are available: 1 node(s) had untolerated taint {moorage/tenant: globex}. preemption: 0/2"
    )
    unscheduled = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    assert read_pod(about | {"status": unscheduled}).waits_for.endswith("had untolerated taint.")
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    again = {"containerStatuses": [{"name": "runner", "state": {"running": {}}, "lastState": killed}]}
    ending = read_pod(about | {"status": again}).ending
    assert (ending.out_of_memory, ending.restarted) == (True, True)


def test_the_command_and_the_site_file_choose_a_runtime(command_of, world):
    acme = world.customer("acme")
    lend_on_rows(acme.project, "hq", "hq-h100-1")
    staff, admin = command_of(world.staff), command_of(acme.admin)
    create = "service create agent --project main --command serve --runtime kubernetes"
    assert "needs an image" in admin(create, fails=True)
    assert admin(f"{create} --image team/agent --json")["settings"]["runtime"] == "kubernetes"
    scale()
    replica = run_on(Replica.objects.get(), "hq-h100-1")
    assert replica.pod in admin("service show agent")
    assert admin("workload show --json", replica.pk)["state"] == "running"

    site = "models: [{name: chat, source: org/chat, runtime: kubernetes, image: team/vllm, config: %s}]"
    staff("apply -", input=site % json.dumps(configs.SMOLLM2))
    assert staff("model show chat --json")["settings"]["runtime"] == "kubernetes"


def test_the_portal_and_the_admin_choose_a_runtime_and_show_its_pods(acme, world):
    lend_on_rows(acme.project, "hq", "hq-h100-1")
    admin, staff = signed_in(acme.admin), visitor("localhost", world.staff.user)
    form = {"name": "agent", "project": "main", "command": "serve", "gpus": 1, "serving": "always-on"}
    form |= {"min_replicas": 2, "max_replicas": 2, "concurrency": 4, "idle_seconds": 9, "start_seconds": 90}
    assert "needs an image" in words(admin.post("/hosted-services/new/", form | {"runtime": "kubernetes"}))
    url = admin.post("/hosted-services/new/", form | ON_KUBERNETES).url
    scale()
    running, waiting = live(Endpoint.objects.get())
    run_on(running, "hq-h100-1")
    assert f"Pod {running.pod} on hq-h100-1" in words(admin.get(url))
    assert "The loan is what is billed" in words(admin.get(f"/workloads/{running.pk}/"))
    for page in ("/", "/workloads/", f"/workloads/{waiting.pk}/", f"/workloads/{waiting.pk}/output/"):
        assert admin.get(page).status_code == 200, page
    for page in ("/admin/", "/admin/federation/", page_url(running), page_url(waiting.workload)):
        assert staff.get(page).status_code == 200, page

    add = f"{list_url(Endpoint)}add/"
    fields = {field.name: field.value() for field in staff.get(add).context["adminform"].form}
    fields |= {"name": "chat", "source": "org/chat", "config": json.dumps(configs.SMOLLM2)} | ON_KUBERNETES
    staff.post(add, {name: value for name, value in fields.items() if value not in (None, False)})
    assert Endpoint.objects.get(name="chat").on_kubernetes
