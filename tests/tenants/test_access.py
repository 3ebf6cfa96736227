from datetime import timedelta

import pytest
from django.apps import apps
from django.db import IntegrityError, connection, transaction
from django.utils import timezone
from django_scopes import ScopeError

from tenants.actions.members import remove_member, set_role
from tenants.actions.users import update_user
from tenants.errors import Conflict, Forbidden, Refused
from tenants.models import AuditEntry, ChangeRequest, Tenant, Token, UsageRow


def leads_to_a_tenant(model):
    targets = [field.related_model for field in model._meta.concrete_fields if field.is_relation]
    return any(target is Tenant or (target is not model and leads_to_a_tenant(target)) for target in targets)


def test_no_tenants_rows_can_be_read_outside_a_scope(db):
    # Grants are django-guardian's own, and name nothing but ids.
    owned = [m for m in apps.get_models() if leads_to_a_tenant(m) and not m.__name__.endswith("Grant")]
    assert len(owned) > 10
    for model in owned:
        with pytest.raises(ScopeError):
            list(model.objects.all())


def test_what_each_role_may_do(world):
    acme, globex = world.customer("acme"), world.customer("globex")
    asks = [("manage_tenant", acme.tenant), ("view_billing", acme.tenant)]
    asks += [(permission, acme.project) for permission in ("view_project", "submit_work", "manage_project")]
    roles = {role: getattr(acme, role) for role in ("owner", "billing", "admin", "member", "viewer")}
    granted = {
        role: [name for name, target in asks if actor.can(name, target)] for role, actor in roles.items()
    }
    assert granted == {
        "owner": ["manage_tenant", "view_billing", "view_project", "manage_project"],
        "billing": ["view_billing"],
        "admin": ["view_project", "submit_work", "manage_project"],
        "member": ["view_project", "submit_work"],
        "viewer": ["view_project"],
    }
    assert not any(globex.owner.can(*ask) for ask in asks)


def test_a_token_acts_in_one_tenant_even_for_someone_in_two(world, unscoped):
    acme, globex = world.customer("acme"), world.customer("globex")
    set_role(world.staff, globex.project, acme.member.user.email, "admin")
    update_user(world.staff, acme.member.user, staff=True)
    api = world.api(acme.member)
    assert [row["tenant"] for row in api.get("/api/v1/projects/").json()["results"]] == ["acme"]
    assert api.post("/api/v1/tokens/", {"tenant": "globex"}).status_code == 404
    assert api.post("/api/v1/tokens/", {"user": acme.owner.user.email}).status_code == 403
    assert api.post("/api/v1/tokens/", {}).json()["tenant"] == "acme"


def test_a_changed_role_takes_the_old_ones_rights_away(world, unscoped):
    acme = world.customer("acme")
    set_role(acme.owner, acme.project, acme.admin.user.email.upper(), "viewer")
    with pytest.raises(Forbidden):
        set_role(acme.admin, acme.project, "new@acme.example", "member")
    with pytest.raises(Refused, match="not a role in a project"):
        set_role(acme.owner, acme.project, "new@acme.example", "owner")
    with pytest.raises(Conflict, match="no owner left"):
        remove_member(acme.owner, acme.tenant, acme.owner.user.email)


def test_a_unix_name_belongs_to_one_person_and_only_staff_give_it(world, unscoped):
    acme = world.customer("acme")
    update_user(world.staff, acme.member.user, unix_name="u1")
    with pytest.raises(Conflict, match="already belongs"):
        update_user(world.staff, acme.admin.user, unix_name="u1")
    with pytest.raises(Forbidden):
        update_user(acme.owner, acme.admin.user, unix_name="u2")
    for name in ("root", "-u", "a,b", "a b"):
        with pytest.raises(Refused, match="Unix name"):
            update_user(world.staff, acme.admin.user, unix_name=name)


def test_staff_make_a_members_token_on_the_record_and_only_its_hash_is_kept(world, unscoped):
    acme, staff = world.customer("acme"), world.api(world.staff)
    made = staff.post("/api/v1/tokens/", {"user": "member@acme.example", "tenant": "acme"}).json()
    assert made["token"] not in str(list(Token.objects.values())) + str(list(AuditEntry.objects.values()))
    assert AuditEntry.objects.get(action="token.create", tenant=acme.tenant).actor == str(world.staff)
    refused = staff.post("/api/v1/tokens/", {"user": "member@acme.example"})
    assert refused.json()["error"]["message"] == "member@acme.example is not staff."


@pytest.mark.parametrize("how", ["expires", "is revoked", "loses its role", "is deactivated"])
def test_a_token_stops_working_when_it(world, unscoped, how):
    acme = world.customer("acme")
    api, user = world.api(acme.member), acme.member.user
    (row,) = api.get("/api/v1/tokens/").json()["results"]
    {
        "expires": lambda: Token.objects.update(expires_at=timezone.now() - timedelta(seconds=1)),
        "is revoked": lambda: api.delete(f"/api/v1/tokens/{row['id']}/"),
        "loses its role": lambda: remove_member(acme.admin, acme.project, user.email),
        "is deactivated": lambda: update_user(world.staff, user, active=False),
    }[how]()
    assert api.get("/api/v1/tokens/").status_code == 401


@pytest.mark.parametrize("model", [AuditEntry, UsageRow])
@pytest.mark.parametrize("statement", ["UPDATE {} SET id = id", "DELETE FROM {}", "TRUNCATE {}"])
def test_the_database_keeps_the_audit_log_and_the_ledger_append_only(db, model, statement):
    with (
        pytest.raises(IntegrityError, match="append-only"),
        transaction.atomic(),
        connection.cursor() as cursor,
    ):
        cursor.execute(statement.format(model._meta.db_table))


def test_the_database_refuses_a_request_that_is_approved_by_nobody(db):
    with pytest.raises(IntegrityError, match="nothing_applies_unapproved"):
        ChangeRequest.objects.create(kind="policy", cluster="hq", requester="x", reason="y", state="approved")


def test_a_change_of_terms_is_requested_of_each_cluster_in_the_name_of_whoever_made_it(world):
    acme = world.customer("acme")
    body = {"email": "new@acme.example", "role": "member"}
    assert body in world.api(acme.admin).post("/api/v1/projects/main/members/", body).json()
    rows = world.api(world.staff).get("/api/v1/requests/?limit=2").json()["results"]
    assert {row["cluster"] for row in rows} == {"hq", "campus"}
    assert all(r["requester"] == str(acme.admin) and body["email"] in r["reason"] and r["rule"] for r in rows)
    assert world.api(acme.owner).get("/api/v1/requests/").status_code == 403


def test_approval_is_refused_when_the_changes_are_no_longer_those_that_were_seen(world, unscoped):
    request = ChangeRequest.objects.create(kind="policy", cluster="hq", requester="x", changes=["a", "b"])
    api, url = world.api(world.staff), f"/api/v1/requests/{request.pk}/approve/"
    assert api.post(url, {"changes": ["a"]}).status_code == 409
    assert api.post(url, {"changes": ["a", "b"]}).json()["approver"] == str(world.staff)
