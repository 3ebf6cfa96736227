import threading
from datetime import UTC, datetime

import pytest
from django.db import connection
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.models import Cluster
from scheduling.actions import contracts
from scheduling.actions.contracts import amend_contract, offboard_tenant, sign_contract
from scheduling.models import Commitment
from scheduling.reading.terms import committed_gpus
from tenants.errors import Conflict, Forbidden, Refused
from tenants.models import AuditEntry, Contract
from tests.support.world import terms


def year(number):
    return datetime(number, 1, 1, tzinfo=UTC)


def test_overselling_is_refused_with_the_shortfall_and_its_dates(world, unscoped):
    world.customer("acme", reserved={"h100": 20}, starts=year(2040), ends=year(2042))
    globex = world.customer("globex", contract=False).tenant
    with pytest.raises(Conflict, match=r"8 h100 is 4 short from 2040-01-01 to 2041-01-01.*has 24 h100"):
        sign_contract(world.staff, globex, terms(reserved={"h100": 8}, ends=year(2041)))
    assert not Contract.objects.filter(tenant=globex).exists()
    sign_contract(world.staff, globex, terms(reserved={"h100": 24}, ends=year(2040)))


def test_of_two_contracts_signed_at_once_only_one_gets_the_last_gpus(committed, world, monkeypatch):
    tenants = [world.customer(slug, contract=False).tenant for slug in ("acme", "globex")]
    both_have_looked, store, outcomes = threading.Barrier(2), contracts._store, []

    def store_once_both_have_looked(*arguments):
        try:
            both_have_looked.wait(timeout=1)
        except threading.BrokenBarrierError:
            outcomes.append("the other had to wait")
        store(*arguments)

    def sign(tenant):
        try:
            with scopes_disabled():
                sign_contract(world.staff, tenant, terms(reserved={"a100": 8}))
            outcomes.append("signed")
        except Conflict:
            outcomes.append("refused")
        finally:
            connection.close()

    monkeypatch.setattr(contracts, "_store", store_once_both_have_looked)
    threads = [threading.Thread(target=sign, args=[tenant]) for tenant in tenants]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["refused", "signed", "the other had to wait"]


def test_a_cluster_that_cannot_preempt_has_nothing_to_sell(world, unscoped):
    Cluster.objects.filter(name="hq").update(missing_settings=["PreemptType=preempt/qos"])
    with pytest.raises(Conflict, match=r"hq doesn't count until its slurm.conf has PreemptType=preempt/qos"):
        world.customer("acme", reserved={"a100": 1})


def test_an_amendment_holds_from_now_and_keeps_the_past(world, unscoped):
    acme = world.customer("acme", reserved={"h100": 16})
    assert amend_contract(world.staff, acme.contract, terms(reserved={"h100": 16}, burst=8)) == []
    with pytest.raises(Conflict):
        amend_contract(world.staff, acme.contract, terms(reserved={"h100": 25}))
    assert amend_contract(world.staff, acme.contract, terms(reserved={"h100": 4}, burst=8)) == ["reserved"]

    assert committed_gpus(acme.tenant, year(2021)) == {("hq", "h100"): 16}
    assert committed_gpus(acme.tenant, timezone.now()) == {("hq", "h100"): 4}
    assert AuditEntry.objects.get(action="contract.amend").details == {"reserved": ["16 h100", "4 h100"]}


def test_offboarding_frees_the_gpus_and_ends_access_for_good(world, unscoped):
    acme = world.customer("acme", reserved={"a100": 8})
    sign_contract(
        world.staff, acme.tenant, terms("NEXT", reserved={"a100": 8}, starts=year(2090), ends=year(2091))
    )
    api = world.api(acme.owner)
    with pytest.raises(Forbidden):
        offboard_tenant(acme.owner, acme.tenant, "Bye")
    offboard_tenant(world.staff, acme.tenant, "Bye")

    assert api.get("/api/v1/projects/").status_code == 401
    assert not Commitment.objects.filter(ends__gt=timezone.now()).exists()
    world.customer("globex", reserved={"a100": 8}, starts=timezone.now())
    with pytest.raises(Conflict, match="offboarded"):
        sign_contract(world.staff, acme.tenant, terms("AGAIN"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"starts": year(2031), "ends": year(2030)}, "must end after it starts"),
        ({"burst": -1}, "burst '-1'"),
        ({"priority": 101}, "priority '101'"),
        ({"reserved": {"H 100": 1}}, "GRES name"),
        ({"reserved": {"b200": 1}}, "has 0 b200"),
    ],
)
def test_bad_terms_are_refused(world, change, message):
    with pytest.raises(Refused, match=message):
        world.customer("acme", **change)


def test_contracts_through_the_api(world):
    acme, staff = world.customer("acme", contract=False), world.api(world.staff)
    price = {"gpu_model": "default", "tier": "flexible", "per_gpu_hour": "1.1"}
    body = {
        "reference": "A",
        "starts": "2030-01-01",
        "ends": "2031-01-01",
        "currency": "EUR",
        "prices": [price],
    }
    signed = staff.post(
        "/api/v1/contracts/", body | {"tenant": "acme", "reserved": [{"gpu_model": "l40s", "gpus": 8}]}
    )
    assert (signed.json()["commitments"][0]["cluster"], signed.json()["prices"]) == ("campus", [price])
    url = f"/api/v1/contracts/{signed.json()['id']}/"
    assert staff.put(url, body | {"reserved": [{"gpu_model": "l40s", "gpus": 9}]}).status_code == 409
    assert staff.put(url, body | {"burst": 3}).json()["commitments"] == []
    assert [world.api(a).get(url).status_code for a in (acme.billing, acme.member)] == [200, 404]
    assert world.api(acme.owner).put(url, body).status_code == 403
