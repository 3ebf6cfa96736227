"""Someone who has been removed stays so, whoever adds members afterwards."""

import pytest

from portal.approvals.actions import withdraw_orphans
from tenants.access import Actor
from tenants.actions.importing import plan_import
from tenants.actions.members import remove_member, set_role
from tenants.actions.people import remove_person
from tenants.errors import Conflict, Forbidden
from tenants.identity.departures import block_identity, unlink_identity
from tenants.models import Approval, Identity
from tenants.models.users import SERVING_EMAIL
from tenants.rosters.reading import read_roster
from tests.support.approvals import Desk
from tests.support.provider import roles_of

pytestmark = pytest.mark.usefixtures("unscoped")
EMAIL = "student@acme.example"


def test_only_an_owner_brings_back_a_leaver_and_nobody_someone_blocked(campus):
    acme = campus.customer
    campus.sign_in("student")
    campus.notify({"subject": "student", "active": False})
    with pytest.raises(Conflict, match="Only an owner"):
        set_role(acme.admin, acme.project, EMAIL, "member")
    (problem,) = plan_import(acme.owner, acme.project, read_roster(EMAIL.encode())).problems
    assert "was removed" in problem.message
    set_role(acme.owner, acme.project, EMAIL, "viewer")
    set_role(acme.admin, acme.project, EMAIL, "member")

    block_identity(acme.owner, Identity.objects.get())
    with pytest.raises(Conflict, match="is blocked"):
        set_role(acme.owner, acme.project, EMAIL, "member")
    with pytest.raises(Conflict, match="comes and goes"):
        set_role(acme.admin, acme.project, SERVING_EMAIL, "viewer")


def test_nobody_slips_their_providers_reach_by_unlinking(campus):
    acme = campus.customer
    campus.sign_in("student")
    set_role(acme.admin, acme.project, EMAIL, "member")
    identity = Identity.objects.get()
    with pytest.raises(Forbidden, match="only an owner"):
        unlink_identity(Actor(identity.user, acme.tenant), identity)


def test_losing_a_role_leaves_a_guest_and_withdraws_what_they_asked_for(campus, world):
    acme = campus.customer
    campus.sign_in("student")
    set_role(acme.owner, acme.tenant, EMAIL, "billing")
    set_role(acme.owner, acme.project, EMAIL, "member")
    student = Desk(world, Actor(Identity.objects.get().user, acme.tenant))
    student.ask("project", name="Another")
    student.ask("quota", gpus=2)
    for place in (acme.tenant, acme.project):
        remove_member(acme.owner, place, EMAIL)
    withdraw_orphans()
    assert roles_of(EMAIL) == {"": "guest"}
    assert dict(Approval.objects.values_list("kind", "state")) == {"project": "pending", "quota": "withdrawn"}

    set_role(acme.owner, acme.tenant, EMAIL, "billing")
    remove_person(acme.owner, acme.tenant, EMAIL)
    assert roles_of(EMAIL) == {}
