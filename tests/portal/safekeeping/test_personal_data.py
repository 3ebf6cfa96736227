import json
from datetime import timedelta

import pytest
from django.db import IntegrityError, connection, transaction
from django.utils import timezone

from billing.actions.closing import close_month
from billing.models import Invoice, InvoicePdf
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.models import Call, Endpoint
from portal.safekeeping.erasure import erase_people
from portal.safekeeping.retention import apply_retention
from scheduling.actions.contracts import offboard_tenant
from scheduling.models import Attempt, Workload
from tenants.actions.members import remove_member, set_role
from tenants.actions.users import update_user
from tenants.errors import Conflict
from tenants.models import AuditEntry, ChangeRequest, Membership, UsageRow, User
from tests.support.calls import book_call
from tests.support.money import FEBRUARY, JANUARY, PRICES, at, invoice_for, used
from tests.support.pages import finish, signed_in, visitor
from tests.support.scene import Scene

MEMBER = "member@acme.example"


def tables_that_say(text):
    with connection.cursor() as cursor:
        found = []
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT 1 FROM "{table}" t WHERE t::text ILIKE %s LIMIT 1', [f"%{text}%"])
            found += [table] * cursor.rowcount
    return found


def money():
    ledger = [row | {"user": ""} for row in UsageRow.objects.values()]
    return ledger, list(Invoice.objects.values()), [bytes(pdf.content) for pdf in InvoicePdf.objects.all()]


@pytest.fixture
def acme(world, unscoped):
    acme = world.customer("acme", **PRICES)
    update_user(world.staff, acme.member.user, name="Their Own Name", unix_name="their_account")
    acme.workload = acme.submit(name="their job", command="echo their script")
    finish(acme.workload, unix_user="their_account", directory="/home/their_account")
    used(acme, at(1, 5), user=MEMBER)
    used(acme, at(1, 6), user="their_account")
    invoice_for(world, acme, JANUARY)
    return acme


def test_erasing_someone_leaves_no_trace_and_every_figure(world, acme):
    lookalikes = [f"x{MEMBER}", f"{MEMBER}.example"]
    for email in lookalikes:
        set_role(world.staff, acme.project, email, "member")
    token, before = world.api(acme.member), money()
    erased = world.api(world.staff).post(
        "/api/v1/tenants/acme/personal-data/erase/", {"email": MEMBER, "reason": f"{MEMBER} asked"}
    )
    assert erased.json() == {"erased": 1}
    for text in (f",{MEMBER},", f'"{MEMBER} ', f" {MEMBER} ", "Their Own", "their script", "their job"):
        assert tables_that_say(text) == [], text
    assert tables_that_say("their_account") == ["tenants_user"]  # so that nobody else is given it
    assert all(AuditEntry.objects.filter(subject__startswith=f"{email} as").exists() for email in lookalikes)
    assert money() == before
    assert {row.user for row in UsageRow.objects.all()} == {Workload.objects.get().user.email}
    assert token.get("/api/v1/me/").status_code == 401
    assert signed_in(acme.owner).get(f"/workloads/{acme.workload.pk}/").status_code == 200
    assert [draft.total for draft in close_month(world.staff, FEBRUARY).drafts] == [0]


def test_someone_in_two_tenants_is_erased_from_only_one(world, acme):
    globex = world.customer("globex")
    set_role(world.staff, globex.project, MEMBER, "member")
    used(globex, at(1, 5), user=MEMBER)
    erase_people(world.staff, acme.tenant, MEMBER, "Asked")
    assert User.objects.get(email=MEMBER).name == "Their Own Name"
    for rows in (
        UsageRow.objects.filter(user=MEMBER),
        Membership.objects.filter(user__email=MEMBER),
        AuditEntry.objects.filter(subject__contains=MEMBER, tenant__isnull=False),
    ):
        assert {row.tenant.slug for row in rows} == {"globex"}


def test_a_tenant_with_one_of_everything_is_erased_whole(world, unscoped):
    scene = Scene(world)
    tenant = scene.victim.tenant
    with pytest.raises(Conflict, match="Offboard"):
        erase_people(world.staff, tenant, None, "Left")
    exported = visitor("localhost", world.staff.user).post(
        f"/admin/tenants/tenant/{tenant.pk}/export_people/"
    )
    assert "owner@victim.example" in [person["account"]["email"] for person in exported.json()]
    assert not any(word in exported.text for word in ('"digest"', '"password"', '"sealed', "intruder"))
    offboard_tenant(world.staff, tenant, "Left")
    with pytest.raises(Conflict, match="still has workload"):
        erase_people(world.staff, tenant, None, "Left")
    # As the workers would.
    Attempt.objects.update(ended_at=timezone.now())
    Workload.objects.update(state="cancelled", ended_at=timezone.now())
    Endpoint.objects.update(retired_at=timezone.now())
    before = money()
    assert erase_people(world.staff, tenant, None, "Left") == len(exported.json())
    assert tables_that_say("@victim.example") == []
    assert money() == before
    assert User.objects.filter(email="owner@intruder.example", is_active=True).exists()


@pytest.mark.parametrize("change", [{"quantity": 0}, {"user": "x", "project": "other"}])
def test_even_an_erasure_can_change_no_figure(world, acme, change):
    erase_people(world.staff, acme.tenant, MEMBER, "Asked")
    with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
        UsageRow.objects.update(user="x")
    connection.cursor().execute("SET LOCAL moorage.erasing = 'on'")
    for meddle in (
        lambda: UsageRow.objects.update(**change),
        lambda: UsageRow.objects.all().delete(),
        lambda: AuditEntry.objects.update(action="x"),
    ):
        with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
            meddle()


def test_only_staff_list_export_and_erase(committed, command_of, world, acme):
    remove_member(world.staff, acme.project, "viewer@acme.example")
    staff, owner = command_of(world.staff), command_of(acme.owner)
    assert {"email": "viewer@acme.example"} in staff("personal-data list acme --json")
    (person,) = json.loads(staff(f"personal-data export acme --user {MEMBER}"))
    assert person["records"]["workload"][0]["submission"]["command"] == "echo their script"
    assert [row["total"] for row in person["usage"]] == ["7200.000000"]
    for line in ("list acme", f"export acme --user {MEMBER}", f"erase acme --user {MEMBER} --reason x"):
        assert "Only staff" in owner(f"personal-data {line}", fails=True)
    assert "either" in staff("personal-data erase acme --reason x", fails=True)
    assert "holds nothing" in staff("personal-data erase acme --user a@b.example --reason x", fails=True)
    assert staff("personal-data erase acme --user viewer@acme.example --reason x --json") == {"erased": 1}
    assert tables_that_say("viewer@acme.example") == []


def test_retention_removes_only_what_a_setting_names(world, acme, settings, monkeypatch):
    model = create_model(world.staff, "shared", source="org/small")
    key, _ = create_key(acme.member, acme.project)
    book_call(key, model, at=at(1, 9))
    unbilled = book_call(key, model, at=at(2, 9))
    ChangeRequest.objects.update(finished_at=timezone.now())
    offboard_tenant(world.staff, acme.tenant, "Left")
    before, later = money(), timezone.now() + timedelta(days=31)
    monkeypatch.setattr(timezone, "now", lambda: later)
    assert apply_retention() == {}
    settings.KEEP_DAYS = dict.fromkeys(settings.KEEP_DAYS, 32)
    assert apply_retention(dry_run=True) == {"scripts": 0, "calls": 1, "requests": 0, "people": 0}
    settings.KEEP_DAYS = dict.fromkeys(settings.KEEP_DAYS, 30)
    everything = {"scripts": 1, "calls": 1, "requests": 1, "people": 1}
    assert apply_retention(dry_run=True) == apply_retention() == everything
    assert set(apply_retention().values()) == {0}
    assert (tables_that_say("their script"), tables_that_say("@acme.example")) == ([], [])
    assert (Call.objects.get().pk, money()) == (unbilled, before)
