"""What a spending cap does to keys, evaluations and endpoints."""

from decimal import Decimal

import pytest

from billing.actions.allowances import remove_allowance, set_cap
from inference.actions.endpoints import create_model
from inference.actions.evaluations import submit_evaluation
from inference.actions.keys import create_key
from inference.actions.scaling import scale
from inference.actions.services import create_service
from inference.reading.directory import read_grants
from tenants.actions.tenants import suspend_tenant
from tests.support import rows
from tests.support.money import PRICES
from tests.support.serving import live, make_ready

pytestmark = pytest.mark.usefixtures("unscoped")


@pytest.fixture
def acme(world):
    return world.customer("acme", **PRICES)


def test_a_cap_refuses_keys_but_lets_a_running_evaluation_finish(world, acme):
    def refusals():
        return {grant.background: grant.account.closed for grant in read_grants().values()}

    create_model(world.staff, "chat", url="http://engine.invalid/v1")
    create_key(acme.member, acme.project)
    rows.run(submit_evaluation(acme.member, acme.project, "chat", prompts=b'"a"'))
    set_cap(acme.owner, acme.project, Decimal(0))
    assert "used up its monthly spending cap" in refusals()[False]
    assert refusals()[True] == ""
    suspend_tenant(world.staff, acme.tenant, "Unpaid")
    assert "suspended" in refusals()[True]


def test_a_cap_leaves_an_endpoint_its_replicas_and_says_why_another_gets_none(acme):
    def scaled():
        scale()
        for endpoint in (first, second):
            endpoint.refresh_from_db()
        return [([replica.state for replica in live(e)], e.state) for e in (first, second)]

    first = create_service(acme.admin, acme.project, "first", command="serve")
    scale()
    make_ready(live(first)[0])
    second = create_service(acme.admin, acme.project, "second", command="serve")
    cap = set_cap(acme.owner, acme.tenant, Decimal(0))
    assert scaled() == [(["ready"], "ready"), ([], "failing")]
    assert "used up its monthly spending cap" in second.reason
    remove_allowance(acme.owner, cap)
    assert scaled() == [(["ready"], "ready"), (["pending"], "loading")]
