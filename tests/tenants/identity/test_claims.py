"""Claims give roles and institutions, and what was set by hand stays."""

import pytest

from tenants.access import Actor
from tenants.actions.institutions import affiliate, create_institution
from tenants.actions.members import remove_member, set_role
from tenants.actions.projects import create_project
from tenants.errors import Conflict, Forbidden, Refused
from tenants.identity.claims import find
from tenants.identity.departures import block_identity, unblock_identity, unlink_identity
from tenants.identity.providers import delete_provider, update_provider
from tenants.identity.rules import Rule, add_rule, remove_rule
from tenants.models import Affiliation, User
from tenants.models.identities import Identity
from tests.support.pages import words
from tests.support.provider import Campus, roles_of, who

pytestmark = pytest.mark.usefixtures("unscoped")
EMAIL, GUEST = "student@acme.example", {"": "guest"}


@pytest.fixture
def rule(campus):
    return lambda value, **gives: add_rule(campus.customer.owner, campus.provider, Rule(value, **gives))


def test_roles_follow_claims_and_those_given_by_hand_survive(campus, rule):
    owner, main = campus.customer.owner, campus.customer.project

    def after(*groups):
        campus.sign_in("student", groups=list(groups))
        return roles_of(EMAIL)

    rule("lab", project="main")
    rule("leads", project="main", role="admin")
    rule("finance", role="billing")
    assert after("unknown") == GUEST
    assert after("lab", "leads", "finance") == {"": "billing", "main": "admin"}
    student = Actor(User.objects.get(email=EMAIL), campus.tenant)
    assert student.can("manage_project", main)
    assert after("lab") == GUEST | {"main": "member"}
    assert not student.can("manage_project", main)
    assert after() == GUEST

    set_role(owner, main, EMAIL, "viewer")
    set_role(owner, create_project(owner, campus.tenant, "own", "Own"), EMAIL, "admin")
    by_hand = GUEST | {"main": "viewer", "own": "admin"}
    assert after("leads") == by_hand | {"main": "admin"}
    assert after() == by_hand
    after("lab")
    assert not set_role(owner, main, EMAIL, "member")  # which makes it theirs by hand
    assert after()["main"] == "member"

    after("leads")
    remove_member(owner, main, EMAIL)
    assert "main" not in after("leads")
    with pytest.raises(Forbidden, match="changed by hand"):
        unlink_identity(student, Identity.objects.get())
    after()
    assert after("leads")["main"] == "admin"


def test_a_claim_that_is_absent_or_too_long_to_send_removes_nothing(campus, rule, directory, world):
    rule("lab", project="main")
    rule("gpu-billing", claim="realm_access.roles", role="billing")
    directory.userinfo = {"realm_access": {"roles": ["gpu-billing", 7, None, {"a": 1}, "nul\0"]}}
    campus.sign_in("student", groups="lab")
    directory.userinfo, held = {}, {"": "billing", "main": "member"}
    for claims in [
        {},
        {"groups": {"odd": "shape"}, "realm_access": "odd"},
        {"groups": [], "_claim_names": {"groups": "src1"}},
        {"groups": [], "hasgroups": True},
    ]:
        assert who(campus.sign_in("student", **claims))
        assert roles_of(EMAIL) == held, claims
    update_provider(world.staff, campus.provider, groups_claim="roles")
    assert roles_of(EMAIL) == held
    campus.sign_in("student", roles=[], realm_access={"roles": []})
    assert roles_of(EMAIL) == GUEST
    assert find({"https://a.example/x": 1}, "https://a.example/x") == 1
    assert find({"access": {"gpu.portal": {"roles": [2]}}}, "access.gpu.portal.roles") == [2]


def test_entra_vouches_for_an_address_only_with_its_own_claim(world, directory):
    entra = Campus(world, directory, world.customer("acme"), kind="entra")
    assert "Check your mail" in words(entra.sign_in("a").answer)
    by_name = entra.sign_in("b", email=None, preferred_username="b@acme.example", xms_edov=True)
    assert "b@acme.example" in words(by_name.answer)
    assert who(entra.sign_in("c", email_verified=None, xms_edov=True)) == "c@acme.example"


def test_an_institution_follows_claims_unless_it_was_set_by_hand(campus, rule):
    owner = campus.customer.owner
    physics, _ = (create_institution(owner, campus.tenant, slug, slug) for slug in ("physics", "rest"))
    rule("Physics", claim="department", institution="physics")
    rule("*", claim="department", institution="rest")

    def after(department):
        campus.sign_in("student", department=department)
        return [row.institution.slug for row in Affiliation.objects.all()]

    assert [after("Physics"), after("History"), after([])] == [["physics"], ["rest"], []]
    affiliate(owner, physics, EMAIL)
    assert [after("History"), after([])] == [["physics"], ["physics"]]


def test_rules_apply_at_once_and_reach_only_their_own_tenant(campus, rule, world):
    acme = campus.customer
    create_project(world.staff, world.customer("other").tenant, "theirs", "Theirs")
    for wrong in [{"project": "theirs"}, {"role": "admin"}, {"project": "main", "role": "owner"}, {}]:
        with pytest.raises(Refused):
            rule("x", **wrong)
    with pytest.raises(Forbidden):
        add_rule(acme.admin, campus.provider, Rule("x", role="owner"))

    client = campus.sign_in("student", groups=["lab"])
    owning = rule("lab", role="owner")
    assert roles_of(EMAIL) == {"": "owner"}
    student = Actor(User.objects.get(email=EMAIL), campus.tenant)
    remove_member(student, campus.tenant, acme.owner.user.email)
    with pytest.raises(Conflict, match="no owner left"):
        remove_rule(student, campus.provider, owning.pk)
    set_role(student, campus.tenant, acme.owner.user.email, "owner")
    remove_rule(student, campus.provider, owning.pk)
    assert roles_of(EMAIL) == GUEST

    update_provider(acme.owner, campus.provider, admits="matching")
    assert (roles_of(EMAIL), who(client)) == ({}, None)
    for subject in ("student", "outsider"):
        assert "You have no role" in words(campus.sign_in(subject, groups=["lab"]).answer)
    assert not User.objects.filter(email="outsider@acme.example").exists()
    assert who(campus.sign_in("viewer")) == "viewer@acme.example"


def test_blocking_turning_off_and_deleting(campus, rule, world, directory):
    owner, second = campus.customer.owner, Campus(world, directory, campus.customer, "second")
    rule("lab", project="main")
    client = campus.sign_in("student", groups=["lab"])
    set_role(owner, campus.tenant, EMAIL, "billing")
    block_identity(owner, Identity.objects.get())
    assert (roles_of(EMAIL), who(client)) == ({}, None)
    assert "closed" in words(campus.sign_in("student", groups=["lab"]).answer)
    assert who(second.sign_in("student")) is None
    unblock_identity(owner, Identity.objects.get())
    client = campus.sign_in("student", groups=["lab"])
    assert roles_of(EMAIL) == GUEST | {"main": "member"}

    update_provider(world.staff, campus.provider, enabled=False)
    assert client.get(campus.path).status_code == 404
    update_provider(world.staff, campus.provider, enabled=True)
    assert (who(client), roles_of(EMAIL)) == (None, GUEST | {"main": "member"})
    set_role(owner, campus.tenant, EMAIL, "billing")
    client = campus.sign_in("student")
    delete_provider(world.staff, campus.provider)
    assert (who(client), roles_of(EMAIL)) == (None, {"": "billing"})
