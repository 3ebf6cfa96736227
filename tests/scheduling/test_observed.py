"""A cluster that is only observed, as the rest of Moorage treats it."""

import json

import pytest

from billing.models.history import SlurmAccount
from federation.actions.clusters import cordon_cluster, drain_cluster, reopen_cluster
from federation.actions.lifecycle import enlist_nodes
from federation.actions.operations import request_operation
from federation.models import BmcOperation, Cluster
from portal.sitefile.applying import apply_site
from scheduling.actions.managing import manage_cluster
from scheduling.actions.placing import place_waiting
from scheduling.actions.sharing import share_out
from scheduling.models import ClusterPolicy, Share, Workload
from scheduling.site.applying import apply_requests
from tenants.admin.cells import page_url
from tenants.errors import Conflict, Refused
from tenants.models import AuditEntry, ChangeRequest
from tests.support.pages import visitor, words
from tests.support.world import add_cluster

GAP = {"feature": "Metering", "needed": True, "why": "", "where": "slurm.conf", "lines": ["GresTypes=<gpu>"]}


@pytest.fixture
def old(world, unscoped):
    return add_cluster("old", {"v100": 2}, membership="observed")


def looked_at(cluster, *gaps):
    preview = {"at": "2030-01-02T03:04:05+00:00", "changes": ["Add QOS mg_old"], "gaps": gaps, "error": ""}
    ClusterPolicy.objects.update_or_create(cluster=cluster, defaults={"preview": preview})


def test_it_gets_no_policy_no_work_and_no_share_and_is_not_sold_until_it_is_managed(world, old):
    with pytest.raises(Conflict, match="old doesn't count while it is observed"):
        world.customer("early", reserved={"v100": 1})
    workload = world.customer("acme").submit(gpu_model="v100")
    share_out()
    assert workload.reason == "Waiting for old, which is observed."
    assert not ChangeRequest.objects.filter(cluster="old")
    assert not Share.objects.filter(cluster=old)

    looked_at(old)
    manage_cluster(world.staff, old, "It is ready")
    place_waiting()
    assert Workload.objects.get(pk=workload.pk).cluster == old
    assert ChangeRequest.objects.filter(cluster="old", kind="policy", state="approved").exists()
    assert world.customer("late", reserved={"v100": 16}).contract


@pytest.mark.parametrize("action", [cordon_cluster, drain_cluster, reopen_cluster])
def test_no_other_verb_ends_observation(world, old, action):
    with pytest.raises(Conflict, match="only observed"):
        action(world.staff, old, "Why not")
    applied = apply_site(world.staff, b"clusters: [{name: old, observe_only: false}]")
    assert applied.notes == ["old stays observed: observe_only counts only when it joins."]
    assert Cluster.objects.get(name="old").observed


def test_managing_waits_for_a_look_and_for_what_is_needed_unless_it_is_forced(world, old):
    staff, body = world.api(world.staff), {"reason": "Go"}
    owner = world.api(world.customer("acme").owner)
    for path in ("clusters/old/plan/", "unix-names/"):
        assert owner.get(f"/api/v1/{path}").status_code == 403
    assert owner.post("/api/v1/clusters/old/manage/", body | {"force": True}).status_code == 403
    assert "hasn't looked at it yet" in staff.post("/api/v1/clusters/old/manage/", body).text
    looked_at(old, GAP)
    assert staff.get("/api/v1/clusters/old/plan/").json()["gaps"] == [GAP]
    assert "isn't set up for: Metering" in staff.post("/api/v1/clusters/old/manage/", body).text
    assert staff.post("/api/v1/clusters/old/manage/", body | {"force": True}).json()["membership"] == "open"
    assert "Metering" in AuditEntry.objects.get(action="cluster.forced").details["despite"]
    assert "managed already" in staff.get("/api/v1/clusters/old/plan/").text


def test_a_command_to_a_bmc_is_turned_down_and_not_kept_for_later(world, old):
    enlist_nodes()
    old.machines.update(bmc_url="https://bmc.invalid")
    off = request_operation(world.staff, old.machines.first(), BmcOperation.Action.OFF, reason="x", rule="y")
    apply_requests(old, ChangeRequest.Kind.BMC)
    request = ChangeRequest.objects.get(pk=off.request_id)
    assert (request.state, request.tries) == ("rejected", 0)
    assert request.result == "old is only observed, so nothing was changed."


def test_staff_read_the_plan_and_begin_to_manage_in_the_admin(world, old):
    looked_at(old, GAP)
    staff, url = visitor("localhost", world.staff.user), f"/admin/federation/cluster/{old.pk}/manage/"
    page = words(staff.get(page_url(old)))
    assert "Metering (needed). In slurm.conf: GresTypes=<gpu>" in page
    assert "Add QOS mg_old" in page
    assert "Only observed" not in words(staff.get(page_url(Cluster.objects.get(name="hq"))))
    form = {"reason": "Go", "seen": staff.get(url).context["seen"]}
    assert "can't be managed yet" in words(staff.post(url, form))
    staff.post(url, form | {"force": "on"})
    assert Cluster.objects.get(name="old").membership == "open"


def test_an_account_is_given_to_one_project_even_before_it_has_history(world, old):
    def site(project, account="phys"):
        entry = {"slug": project, "slurm_accounts": {"old": [account]}}
        return json.dumps({"tenants": [{"slug": "a", "projects": [entry]}]}).encode()

    assert "Give the history of phys on old to a/p" in apply_site(world.staff, site("p")).changes
    assert apply_site(world.staff, site("p")).changes == []
    with pytest.raises(Refused, match=r"Line 1: .*the ledger only grows"):
        apply_site(world.staff, site("q"))
    with pytest.raises(Refused, match="site's own Slurm accounts"):
        apply_site(world.staff, site("p", "mg_b_main"))
    jobs = "JobID|Account|Start|End|AllocTRES\n1|phys|1700000000|1700000010|gres/gpu=2\n"
    sent = {"data": jobs, "content_type": "application/octet-stream"}
    assert (
        world.api(world.staff).post("/api/v1/usage/import-sacct/?cluster=old", **sent).json()["unassigned"]
        == 0
    )
    account = SlurmAccount.objects.get()
    assert (account.gpu_seconds, account.last_end.timestamp()) == (20, 1700000010)
