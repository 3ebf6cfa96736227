"""Asking for nodes and returning them, by every door. The fleet is rows."""

from datetime import timedelta

import pytest
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.models import Cluster, KubeconfigOrder, Node, Overlay
from scheduling import queues
from scheduling.actions.reserving import book_reservation
from scheduling.actions.submitting import resubmit_workload
from scheduling.lending import kubeconfigs, tasks
from scheduling.lending.loans import borrow_nodes
from scheduling.models import Commitment, Loan, Workload
from scheduling.site.sending import launch_of
from tenants.access import Actor
from tenants.errors import Forbidden, Refused
from tenants.models import Tenant
from tests.support.pages import finish, signed_in, start, visitor, words

NODES = ["hq-h100-1", "hq-h100-2", "hq-a100-1"]


@pytest.fixture
def acme(world):
    Overlay.objects.create(cluster=Cluster.objects.get(name="hq"), nodes=NODES, seen_at=timezone.now())
    return world.customer("acme", burst=16)


def borrow(customer, **asked):
    with customer.member.scope():
        return borrow_nodes(customer.member, customer.project, **{"gpu_model": "h100"} | asked)


@scopes_disabled()
def lend(loan, node="hq-h100-1"):
    start(loan.workload, node, list(range(8)))
    due = timezone.now() + timedelta(hours=4)
    Loan.objects.filter(pk=loan.pk).update(open=True, node=node, lent_at=timezone.now(), due_at=due)
    return loan


def test_a_placeholder_asks_slurm_for_a_whole_node_that_kubernetes_has(acme, unscoped):
    Overlay.objects.update(nodes=["hq-h100-2"])
    (loan,) = borrow(acme, time="2:00:00")
    launch = launch_of(loan.workload.attempts.get(), loan.cluster)
    assert {"--exclusive", "--gpus-per-node=8", "--nodes=1"} <= set(launch.options), launch.options
    assert (launch.exclude, launch.minutes, launch.requeue) == (("hq-h100-1",), 120, False)
    assert launch.tag == f"moorage:{loan}:1:loan"


def test_a_loan_is_not_resubmitted_as_a_job_that_would_hold_a_node_for_nothing(acme, unscoped):
    (loan,) = borrow(acme)
    with pytest.raises(Refused, match="moorage kubernetes borrow"):
        resubmit_workload(acme.member, loan.workload)


def test_a_whole_node_has_to_fit_the_tiers_limit(world, acme):
    with pytest.raises(Refused, match="can never run on the flexible tier"):
        borrow(world.customer("small", burst=4), tier="flexible")


def test_a_guaranteed_loan_goes_to_the_cluster_that_holds_the_guarantee(world, acme, unscoped):
    sure = world.customer("sure", reserved={"h100": 8})
    campus = Cluster.objects.get(name="campus")
    Overlay.objects.create(cluster=campus, nodes=["campus-h100-1"], seen_at=timezone.now())
    home = Commitment.objects.get().cluster
    Node.objects.filter(cluster=home).update(busy=[0])
    assert borrow(sure, tier="reclaimable")[0].cluster != home
    assert borrow(sure, tier="guaranteed")[0].cluster == home


def test_a_loan_can_use_a_reservation(acme, unscoped):
    ends = timezone.now() + timedelta(days=1)
    booked = book_reservation(acme.admin, acme.project, gpus=8, gpu_model="a100", ends=ends)
    (loan,) = borrow(acme, gpu_model="", reservation=booked.pk)
    assert (loan.workload.reservation, loan.workload.gpu_model) == (booked, "a100")


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"gpu_model": None}, "Name a GPU model: a100, h100."),
        ({"gpu_model": "l40s"}, "Use: a100, h100."),
        ({"cluster": "campus"}, "These do: hq."),
        ({"node": "campus-h100-1"}, "not a node that is ready in both"),
        ({"count": 0}, "1 to 256"),
        ({"count": 3}, "at most 2"),
        ({"tier": "gold"}, "There is no tier"),
        ({"time": "soon"}, "time"),
        ({"tier": "guaranteed"}, "can never run"),
    ],
)
def test_what_cannot_be_lent_is_refused_with_what_can(world, acme, asked, words):
    body = {name: value for name, value in ({"gpu_model": "H100"} | asked).items() if value is not None}
    answer = world.api(acme.member).post("/api/v1/loans/", body | {"project": "main"})
    assert (answer.status_code, words in str(answer.data)) == (400, True), answer.data
    with scopes_disabled():
        assert not Workload.objects.exists()


def test_regions_and_a_failing_overlay_stop_loans_and_only_staff_read_the_fault(world, acme):
    api, body = world.api(acme.member), {"project": "main", "gpu_model": "h100"}
    Overlay.objects.update(problem="10.0.0.1 gave no answer")
    assert api.post("/api/v1/loans/", body).status_code == 409
    assert api.post("/api/v1/kubeconfigs/", {}).status_code == 409
    assert api.get("/api/v1/overlays/").data[0]["problem"] == ""
    assert "10.0.0.1" in world.api(world.staff).get("/api/v1/overlays/").data[0]["problem"]
    Tenant.objects.update(regions=["eu"])
    assert "No cluster that the project may use" in str(api.post("/api/v1/loans/", body).data)


def test_members_borrow_and_only_its_owner_or_an_admin_returns_a_loan(world, acme):
    body = {"project": "main", "gpu_model": "h100"}
    assert world.api(acme.viewer).post("/api/v1/loans/", body).status_code == 403
    (made,) = world.api(acme.admin).post("/api/v1/loans/", body).data["results"]
    assert (made["state"], made["namespace"], made["gpus"]) == ("waiting", "mg-acme-main", 8)
    path = f"/api/v1/loans/{made['id']}/return/"
    assert world.api(acme.member).post(path).status_code == 403
    assert world.api(acme.owner).post(path).data["state"] == "returned"
    (loan,) = borrow(acme)
    finish(lend(loan).workload, "time_limit")
    answer = world.api(acme.member).post(f"/api/v1/loans/{loan}/return/")
    assert (answer.status_code, "already over" in str(answer.data)) == (409, True)


def test_no_user_can_submit_a_workload_as_a_loan(world, acme):
    body = {"project": "main", "command": "true", "kind": "loan"}
    assert world.api(acme.member).post("/api/v1/workloads/", body).status_code == 400


def test_a_kubeconfig_waits_only_so_long_and_is_not_for_onlookers(world, acme, monkeypatch):
    monkeypatch.setattr(kubeconfigs, "PATIENCE_SECONDS", 0.2)
    answer = world.api(acme.member).post("/api/v1/kubeconfigs/", {})
    assert (answer.status_code, "hq is not answering" in str(answer.data)) == (503, True)
    assert world.api(acme.member).post("/api/v1/kubeconfigs/", {"hours": 169}).status_code == 400
    with scopes_disabled():
        assert not KubeconfigOrder.objects.exists()
        with pytest.raises(Forbidden):
            kubeconfigs.request_kubeconfig(Actor(world.staff.user, acme.tenant, onlooker=True))


def test_the_tick_wakes_overlays_each_time_and_other_clusters_now_and_then(acme, monkeypatch):
    sent = []
    monkeypatch.setattr(queues, "send", lambda task, queue, *_: sent.append(queue))
    tasks.tick_overlays()
    tasks.tick_overlays()
    assert sent == ["site.hq", "site.campus", "site.hq"]


def test_the_portal_borrows_lists_and_returns(acme):
    browser = signed_in(acme.member)
    form = {"project": "main", "gpu_model": "h100", "count": 3, "hours": 2}
    assert "at most 2 of those nodes" in words(browser.post("/kubernetes/", form))
    assert "Asked for 1 node." in words(browser.post("/kubernetes/", form | {"count": 1}, follow=True))
    with scopes_disabled():
        loan = lend(Loan.objects.get(workload__minutes=120))
    page = words(browser.get("/kubernetes/"))
    assert all(text in page for text in ("hq-h100-1", "Lent", "mg-acme-main", "Borrow nodes", "Hours"))
    assert "Borrow nodes" not in words(signed_in(acme.viewer).get("/kubernetes/"))
    assert "Returning" in words(browser.post(f"/kubernetes/loans/{loan}/return/", follow=True))
    Overlay.objects.all().delete()
    assert "Use kubectl" not in words(browser.get("/kubernetes/"))


def test_staff_take_a_node_back_in_the_admin(world, acme):
    (loan,) = borrow(acme)
    lend(loan)
    staff, page = visitor("localhost", world.staff.user), f"/admin/scheduling/loan/{loan}"
    assert "hq-h100-1" in words(staff.get("/admin/scheduling/loan/?state=unfinished"))
    assert f"Loan {loan} is returning." in words(staff.post(f"{page}/take_back/", follow=True))
    assert "hq-h100-[1-2]" in words(staff.get(f"/admin/federation/overlay/{loan.cluster_id}/change/"))


def test_the_command(command_of, acme, tmp_path, monkeypatch):
    run = command_of(acme.member)
    made = run("kubernetes borrow --project main --nodes 2 --gpu-model h100 --time 1:00:00 --json")
    assert [loan["minutes"] for loan in made] == [60, 60]
    assert run(f"kubernetes return {made[0]['id']} --wait --json")["state"] == "returned"
    assert sorted(loan["state"] for loan in run("kubernetes loans --json")) == ["returned", "waiting"]
    assert run("kubernetes status").splitlines()[1].split()[:2] == ["hq", "True"]
    assert Node.objects.filter(name__in=run("kubernetes status --json")[0]["nodes"]).count() == 3

    issued = kubeconfigs.Issued("hq", "kind: Config\n", timezone.now())
    monkeypatch.setattr(kubeconfigs, "request_kubeconfig", lambda *_, **__: issued)
    assert run("kubernetes config") == issued.kubeconfig
    path = tmp_path / "config"
    for _ in range(2):
        assert "export KUBECONFIG=" in run("kubernetes config -o", path)
    assert (path.stat().st_mode & 0o777, path.read_text().endswith(issued.kubeconfig)) == (0o600, True)
    path.write_text("somebody's other clusters")
    assert "Name another file" in run("kubernetes config -o", path, fails=True)
