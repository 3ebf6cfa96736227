import pytest

from federation.actions.clusters import cordon_cluster, drain_cluster, join_cluster, reopen_cluster
from federation.models import Cluster
from scheduling.actions.contracts import amend_contract
from scheduling.actions.membership import recall_from_draining_clusters, remove_cluster
from scheduling.actions.placing import place_waiting
from scheduling.models import Workload
from tenants.errors import Conflict
from tenants.models import AuditEntry, ChangeRequest
from tests.support.world import terms


@pytest.fixture
def hq(world, unscoped):
    return Cluster.objects.get(name="hq")


def test_a_cordoned_cluster_gets_nothing_new_until_it_is_reopened(world, hq):
    acme = world.customer("acme")
    cordon_cluster(world.staff, hq, "Upgrade")
    named = acme.submit(cluster="hq", tier="reclaimable")
    assert (acme.submit().cluster.name, named.reason) == ("campus", "Waiting for hq, which is cordoned.")
    reopen_cluster(world.staff, hq, "Done")
    place_waiting()
    assert Workload.objects.get(pk=named.pk).cluster == hq


def test_only_work_that_another_cluster_can_take_is_recalled(world, hq):
    acme = world.customer("acme")
    workloads = [acme.submit(), acme.submit(gpu_model="a100"), acme.submit(cluster="hq")]
    drain_cluster(world.staff, hq, "It is old")
    recall_from_draining_clusters()
    place_waiting()
    assert [Workload.objects.get(pk=w.pk).cluster.name for w in workloads] == ["campus", "hq", "hq"]


def test_a_cluster_cannot_be_removed_before_it_is_drained_and_its_promises_are_elsewhere(world, hq):
    acme = world.customer("acme", reserved={"h100": 8})
    with pytest.raises(Conflict, match="reserved by C-1 of acme"):
        remove_cluster(world.staff, hq, "It is old")
    drain_cluster(world.staff, hq, "It is old")
    with pytest.raises(Conflict, match="hq doesn't count while it is draining"):
        amend_contract(world.staff, acme.contract, terms(reserved={"h100": 9}))
    amend_contract(world.staff, acme.contract, terms(reserved={"h100": 7}))
    with pytest.raises(Conflict, match="isn't lost"):
        remove_cluster(world.staff, hq, "It is old", force=True)
    with pytest.raises(Conflict, match="Only a cluster that is draining"):
        remove_cluster(world.staff, join_cluster(world.staff, "new"), "A mistake")
    remove_cluster(world.staff, hq, "It is old")
    assert hq.membership == "leaving"


def test_a_lost_cluster_can_be_forgotten_and_its_work_fails_with_that_cause(world, hq):
    acme, staff = world.customer("acme"), world.api(world.staff)
    workload = acme.submit(cluster="hq")
    Cluster.objects.filter(name="hq").update(state="lost")
    body = {"reason": "It burned down", "force": True}
    assert world.api(acme.owner).post("/api/v1/clusters/hq/remove/", body).status_code == 403
    assert staff.post("/api/v1/clusters/hq/remove/", body).json()["membership"] == "removed"

    shown = staff.get(f"/api/v1/workloads/{workload}/").json()
    assert (shown["state"], shown["cause"], shown["cluster"]) == ("failed", "cluster_removed", "hq")
    assert [row["name"] for row in staff.get("/api/v1/clusters/").json()["results"]] == ["campus"]
    assert not ChangeRequest.objects.filter(cluster="hq", state__in=ChangeRequest.OPEN).exists()
    assert AuditEntry.objects.get(action="cluster.leaving").details == {"reason": "It burned down"}


def test_a_federation_has_at_most_sixteen_clusters(world, hq):
    for number in range(14):
        join_cluster(world.staff, f"c{number}")
    with pytest.raises(Conflict, match="at most 16"):
        join_cluster(world.staff, "another")


def test_staff_change_membership_in_the_admin(world, hq, client):
    client.force_login(world.staff.user)
    seen = []
    for verb in ("cordon", "reopen", "drain", "remove"):
        client.post(
            f"/admin/federation/cluster/{hq.pk}/{verb}/", {"reason": "Why not"}, headers={"Host": "localhost"}
        )
        hq.refresh_from_db()
        seen.append(hq.membership)
    assert seen == ["cordoned", "open", "draining", "leaving"]
