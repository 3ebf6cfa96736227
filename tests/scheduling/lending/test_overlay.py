"""The site worker's round against a real control plane. Slurm's side is rows."""

import json
import secrets
from datetime import datetime, timedelta

import pytest
from django.core.cache import cache
from django.utils import timezone

from federation.kubernetes import guard, names
from federation.kubernetes.client import Kubernetes, manifest, path_of
from federation.kubernetes.errors import Rejected
from federation.kubernetes.kubeconfig import read_kubeconfig
from federation.kubernetes.nodes import read_nodes
from federation.models import Cluster, KubeconfigOrder, Overlay
from scheduling.lending.kubeconfigs import request_kubeconfig
from scheduling.lending.loans import borrow_nodes, find_loan
from scheduling.lending.tending import tend_overlay
from scheduling.models import Loan, Occupancy
from scheduling.site import reconciling
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.models import Membership, Tenant
from tests.support import stack
from tests.support.lending import (
    answer_for_the_site_worker,
    deployment,
    pod_spec,
    pods_on,
    running_on,
    wait_for_namespace,
)
from tests.support.pages import finish, signed_in, start
from tests.support.waiting import until

ONE, TWO = "hq-h100-1", "hq-h100-2"


class Site:
    def __init__(self, world, kubernetes, folder):
        self.world, self.kubernetes, self.api, self.folder = world, kubernetes, kubernetes.api, folder
        self.cluster, self.clients = Cluster.objects.get(name="hq"), []
        self.name_kubeconfig(str(kubernetes.kubeconfig))

    def name_kubeconfig(self, path, cluster="hq"):
        access = {"partitions_file": "/x", "work_root": "/x", "kubeconfig": path}
        (self.folder / f"{cluster}.json").write_text(json.dumps(access))

    def tend(self, *, thorough=False):
        if thorough:
            cache.clear()
        tend_overlay(self.cluster)
        return Overlay.objects.filter(cluster=self.cluster).first()

    def customer(self):
        customer = self.world.customer(f"t{secrets.token_hex(3)}")
        customer.namespace = f"mg-{customer.slug}-main"
        assert self.tend().problem == ""
        return customer

    def hold(self, customer, node, gpus=8, *, stamp=True):
        (loan,) = borrow_nodes(customer.member, customer.project, node=node, tier="reclaimable")
        start(loan.workload, node, list(range(gpus)))
        if stamp:
            job = str(loan.workload.attempts.get().slurm_job_id)
            self.api.patch("Node", node, {"metadata": {"annotations": {guard.STAMP: job}}})
        self.tend()
        wait_for_namespace(self.kubernetes, customer.namespace)
        return self.fresh(loan)

    def fresh(self, loan):
        return find_loan(self.world.staff, loan.pk)

    def client_of(self, actor):
        with actor.scope():
            (path := self.folder / "issued").write_text(request_kubeconfig(actor).kubeconfig)
        self.clients.append(Kubernetes(read_kubeconfig(path)))
        return self.clients[-1]


@pytest.fixture
def site(world, unscoped, kubernetes, settings, tmp_path, monkeypatch):
    settings.SECRETS_DIR = str(tmp_path)
    answer_for_the_site_worker(monkeypatch)
    kubernetes.disown()
    for node in (ONE, TWO):
        kubernetes.add_node(node, cordoned=False)
    yield (site := Site(world, kubernetes, tmp_path))
    for client in site.clients:
        client.close()
    for node in (ONE, TWO):
        kubernetes.api.delete("Node", node)
        for pod in pods_on(kubernetes, node):
            kubernetes.api.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], grace=0)
    kubernetes.disown()


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except Rejected as error:
        return str(error)
    return ""


def may(client, namespace):
    """What it can do there."""
    tries = {
        "see": lambda: client.list("Pod", namespace),
        "secrets": lambda: client.list("Secret", namespace),
        "write": lambda: client.create(manifest("ConfigMap", "x", namespace), dry_run=True),
    }
    return {name for name, attempt in tries.items() if not refusal(attempt)}


def test_a_kubeconfig_does_what_its_owners_roles_allow_as_they_change(site):
    acme, rival = site.customer(), site.customer()
    member, viewer, owner = map(site.client_of, (acme.member, acme.viewer, acme.owner))
    everything = {"see", "secrets", "write"}

    def comes_to(client, namespace, wanted):
        site.tend()
        until(lambda: may(client, namespace) == wanted, wanted, explain=lambda: may(client, namespace))

    comes_to(member, acme.namespace, everything)
    assert may(viewer, acme.namespace) == may(owner, acme.namespace) == {"see"}
    assert may(member, rival.namespace) == may(member, names.HOME) == set()
    assert "forbidden" in refusal(member.patch, "Node", ONE, {"spec": {"unschedulable": False}})
    assert "forbidden" in refusal(member.delete, "ResourceQuota", "moorage", acme.namespace)
    assert "forbidden" in refusal(member.delete, "RoleBinding", "moorage-viewer", acme.namespace)
    assert not KubeconfigOrder.objects.exists()

    set_role(site.world.staff, acme.project, acme.viewer.user.email, "member")
    comes_to(viewer, acme.namespace, everything)
    Membership.objects.filter(user=acme.member.user).delete()
    comes_to(member, acme.namespace, set())
    assert not site.api.get("ServiceAccount", names.person(acme.tenant.pk, acme.member.user.pk), names.HOME)
    Tenant.objects.filter(pk=acme.tenant.pk).update(state="suspended")
    comes_to(viewer, acme.namespace, {"see"})
    Tenant.objects.filter(pk=acme.tenant.pk).update(state="offboarded")
    comes_to(owner, acme.namespace, set())
    assert site.api.get("Namespace", acme.namespace)["status"]["phase"] == "Active"


def test_the_portal_and_the_api_hand_out_a_kubeconfig_that_kubectl_takes(site, kubernetes, tmp_path):
    acme = site.customer()
    download = signed_in(acme.member).post("/kubernetes/config/", {"cluster": "hq"})
    assert download["Content-Disposition"] == f'attachment; filename="{acme.slug}-hq.kubeconfig"'
    (path := tmp_path / "downloaded").write_bytes(download.content)
    done = kubernetes.kubectl("get", "resourcequota", "-o", "name", kubeconfig=path)
    assert done.stdout == "resourcequota/moorage\n", done.stderr
    answer = site.world.api(acme.member).post("/api/v1/kubeconfigs/", {"hours": 2})
    assert answer.status_code == 201
    assert kubernetes.config.token not in answer.data["kubeconfig"]
    left = datetime.fromisoformat(answer.data["expires_at"]) - timezone.now()
    assert timedelta(minutes=110) < left <= timedelta(hours=2)


def test_a_tenants_pod_reaches_no_node_but_its_own_and_stays_within_what_its_project_pays_for(
    site, kubernetes
):
    acme, rival = site.customer(), site.customer()
    unpaid = names.namespace(acme.slug, create_project(site.world.staff, acme.tenant, "side", "Side").slug)
    site.hold(rival, ONE)
    site.hold(acme, TWO)
    member = site.client_of(acme.member)

    def send(spec, namespace=acme.namespace, client=member):
        return refusal(client.create, manifest("Pod", f"p{secrets.token_hex(3)}", namespace, spec=spec))

    cordon = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
    privileged = [{"name": "main", "image": "x", "securityContext": {"privileged": True}}]
    probe = {"tcpSocket": {"port": 80}, "terminationGracePeriodSeconds": 121}
    probed = [{"name": "main", "image": "x", "livenessProbe": probe}]
    for changes, words in [
        ({"nodeName": ONE}, "Remove nodeName"),
        ({"nodeSelector": None}, f'nodeSelector: {{moorage/tenant: "{acme.slug}"}}'),
        (names.placement(rival.slug), "only on the nodes that are lent to you"),
        ({"tolerations": [{"operator": "Exists"}]}, "can't tolerate"),
        ({"tolerations": [cordon]}, "can't tolerate"),
        ({"tolerations": [{"key": names.TENANT, "operator": "Exists"}]}, "can't tolerate"),
        ({"priorityClassName": "system-node-critical"}, "priority classes"),
        ({"containers": privileged}, "PodSecurity"),
        ({"volumes": [{"name": "etc", "hostPath": {"path": "/etc"}}]}, "PodSecurity"),
        ({"volumes": [{"name": "all", "nfs": {"server": "head", "path": "/shared"}}]}, "can't mount"),
        ({"volumes": [{"name": "all", "csi": {"driver": "nfs.csi.k8s.io"}}]}, "can't mount"),
        ({"terminationGracePeriodSeconds": 121}, "120 seconds at most"),
        ({"containers": probed}, "120 seconds at most"),
    ]:
        assert words in send(pod_spec(acme.slug, **changes)), changes
    assert "exceeded quota" in send(pod_spec(acme.slug, gpus=9))
    wait_for_namespace(kubernetes, unpaid)
    assert "exceeded quota" in send(pod_spec(acme.slug), unpaid, site.api)
    for spec, words in ({"externalIPs": ["192.0.2.1"]}, "externalIPs"), ({"type": "NodePort"}, "quota"):
        service = manifest("Service", "x", acme.namespace, spec=spec | {"ports": [{"port": 80}]})
        assert words in refusal(member.create, service)

    helper = {"name": "helper", "image": "x", "restartPolicy": "Always"}
    helper["livenessProbe"] = {"tcpSocket": {"port": 80}}
    usual = {"initContainers": [helper], "volumes": [{"name": "scratch", "emptyDir": {}}]}
    assert send(pod_spec(acme.slug, gpus=8, terminationGracePeriodSeconds=120, **usual)) == ""
    (pod,) = until(lambda: pods_on(kubernetes, TWO), "the scheduler")
    later = {"spec": {"tolerations": [*pod["spec"]["tolerations"], cordon]}}
    assert "can't tolerate" in refusal(member.patch, "Pod", pod["metadata"]["name"], later, acme.namespace)
    assert pods_on(kubernetes, ONE) == []
    where = ("Pod", pod["metadata"]["name"], acme.namespace)
    assert "120 seconds at most" in refusal(member.delete, *where, grace=86400)
    every = ("DELETE", path_of("Pod", "", acme.namespace))
    assert "120 seconds at most" in refusal(member.call, *every, {"gracePeriodSeconds": 86400})
    assert member.delete(*where, grace=120)
    assert refusal(member.call, *every) == ""


def test_a_namespace_lets_no_other_tenant_in_and_no_pod_out_to_the_nodes_file_servers(site):
    acme = site.customer()
    spec = site.api.get("NetworkPolicy", "moorage", acme.namespace)["spec"]
    assert (spec["podSelector"], spec["policyTypes"]) == ({}, ["Ingress", "Egress"])
    ((own, operators),) = [rule["from"] for rule in spec["ingress"]]
    assert own == {"namespaceSelector": {"matchLabels": {names.TENANT: acme.slug}}}
    assert operators["namespaceSelector"]["matchExpressions"][0]["operator"] == "DoesNotExist"
    among_themselves, outward = spec["egress"]
    assert among_themselves == {"to": [own]}
    allowed = {port for each in outward["ports"] for port in range(each["port"], each["endPort"] + 1)}
    assert set(range(1, 65536)) - allowed == {988, 2049}
    member = site.client_of(acme.member)
    assert "forbidden" in refusal(member.delete, "NetworkPolicy", "moorage", acme.namespace)


def test_pods_that_were_refused_for_want_of_a_node_are_tried_again_once_it_is_lent(site, kubernetes):
    acme = site.customer()
    wait_for_namespace(kubernetes, acme.namespace)
    site.api.apply(deployment("train", acme.namespace, pod_spec(acme.slug, gpus=8)))

    def replica_set():
        return next(iter(site.api.list("ReplicaSet", acme.namespace)), {"status": {}})

    until(lambda: replica_set()["status"].get("conditions"), "the quota to refuse its pod")
    site.hold(acme, ONE)
    site.tend()
    assert "moorage/woken-for" in replica_set()["metadata"]["annotations"]
    until(lambda: pods_on(kubernetes, ONE), "the pod")
    site.api.delete("Deployment", "train", acme.namespace)


def test_a_round_undoes_meddling_and_otherwise_writes_nothing(site, monkeypatch):
    acme = site.customer()
    site.hold(acme, ONE)
    site.api.patch("Node", TWO, {"spec": {"unschedulable": False}})
    site.api.patch("ResourceQuota", "moorage", {"spec": {"hard": {"pods": "5000"}}}, acme.namespace)
    stranger = {"subjects": [{"kind": "User", "name": "stranger", "apiGroup": "rbac.authorization.k8s.io"}]}
    site.api.patch("RoleBinding", "moorage-member", stranger, acme.namespace)
    site.tend(thorough=True)
    assert read_nodes(site.api)[TWO].closed
    hard = site.api.get("ResourceQuota", "moorage", acme.namespace)["spec"]["hard"]
    wanted = {"pods": "110", "requests.nvidia.com/gpu": "8", "requests.cpu": "64", "requests.memory": "500Gi"}
    assert wanted.items() <= hard.items()
    assert "stranger" not in str(site.api.get("RoleBinding", "moorage-member", acme.namespace)["subjects"])

    wait_for_namespace(site.kubernetes, acme.namespace)
    site.tend()
    cache.delete(f"spaces:{site.cluster.pk}")
    calls, send = [], Kubernetes.send
    monkeypatch.setattr(Kubernetes, "send", lambda *a, **k: calls.append(a[1]) or send(*a, **k))
    site.tend()
    assert set(calls) == {"GET"}


def test_a_node_that_died_during_a_loan_is_closed_and_emptied_by_the_site_worker(site, kubernetes):
    acme = site.customer()
    loan = site.hold(acme, ONE)
    site.api.create(manifest("Pod", "train", acme.namespace, spec=pod_spec(acme.slug)))
    with kubernetes.kubelets():
        running_on(kubernetes, ONE)
        finish(loan.workload, "node_failure", "Its node failed.")
        site.tend()
        assert read_nodes(site.api)[ONE].closed
        until(lambda: not pods_on(kubernetes, ONE), "the pod to go")
    assert (site.fresh(loan).state, site.fresh(loan).open) == ("waiting", False)


def test_a_placeholder_that_holds_part_of_a_node_or_has_no_guard_is_ended_with_the_reason(site):
    acme = site.customer()
    shrunk, unguarded = site.hold(acme, ONE, gpus=1), site.hold(acme, TWO, stamp=False)
    assert all(node.closed for name, node in read_nodes(site.api).items() if name in (ONE, TWO))
    assert shrunk.workload.cancelled_by
    assert "whole of one node" in shrunk.workload.notes[-1]
    assert (unguarded.state, f"the guard on {TWO}" in unguarded.reason) == ("waiting", True)
    Loan.objects.update(troubled_since=timezone.now() - timedelta(minutes=6))
    site.tend()
    assert site.fresh(unguarded).workload.cancelled_by


@pytest.mark.parametrize("cpus", [[2], [60, 4]], ids=["shrunk", "shared"])
def test_a_node_is_open_only_while_its_placeholder_has_it_to_itself(site, cpus):
    loan = site.hold(site.customer(), ONE)
    holdings = [[ONE, 0, held, 1000, "flexible", 0, 2**32] for held in cpus]
    Occupancy.objects.update_or_create(cluster=site.cluster, defaults={"holdings": holdings})
    site.tend()
    assert read_nodes(site.api)[ONE].closed
    assert site.fresh(loan).reason == f"Its job doesn't have {ONE} to itself."


def test_a_cluster_that_leaves_takes_its_peoples_access_with_it(site, monkeypatch):
    acme = site.customer()
    Cluster.objects.filter(name="hq").update(membership=Cluster.Membership.LEAVING)
    site.cluster.refresh_from_db()
    monkeypatch.setattr(reconciling, "compare", lambda *_: reconciling.Comparison([], ""))
    monkeypatch.setattr(reconciling, "confirm_shares", lambda *_: None)
    reconciling.write_policy(site.cluster, None, [])
    assert not Cluster.objects.filter(name="hq").exists()
    assert [binding.get("subjects") for binding in site.api.list("RoleBinding", acme.namespace)] == [
        None,
        None,
    ]


def test_an_overlay_says_what_is_wrong_and_goes_with_its_line_in_the_access_file(site, kubernetes, tmp_path):
    site.api.apply(manifest("Namespace", taken := "mg-squatter-main"))
    site.world.customer("squatter")
    acme = site.customer()
    assert site.tend(thorough=True).remarks == [
        f"The namespace {taken} is not Moorage's. Delete it to let Moorage make its own."
    ]
    assert site.api.list("RoleBinding", taken) == []

    site.name_kubeconfig(str(kubernetes.kubeconfig), "campus")
    tend_overlay(Cluster.objects.get(name="campus"))
    assert "is the overlay of hq" in Overlay.objects.get(cluster__name="campus").problem

    loan = site.hold(acme, ONE)
    (waiting,) = borrow_nodes(acme.member, acme.project, node=TWO, tier="reclaimable")
    dead = kubernetes.kubeconfig.read_text().replace(str(kubernetes.port), str(stack.free_ports()))
    (tmp_path / "dead").write_text(dead)
    site.name_kubeconfig("dead")
    assert "gave no answer" in site.tend().problem
    assert site.fresh(loan).state == "lent"
    site.name_kubeconfig("")
    assert site.tend() is None
    assert (site.fresh(loan).state, site.fresh(waiting).state) == ("lent", "returned")


def test_nothing_is_written_for_a_cluster_that_is_only_observed(site):
    site.cluster.membership = Cluster.Membership.OBSERVED
    assert site.tend() is None
    assert not read_nodes(site.api)[ONE].cordoned
