"""Each way in which the admin changes tenants and people, and how it shows a refusal."""

import io
import re

import pytest
from django.contrib.admin.models import LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile
from PIL import Image

from scheduling.actions.policy import request_policy
from tenants.access import Actor
from tenants.actions.tokens import actor_for_token
from tenants.admin.cells import list_url, page_url
from tenants.models import AuditEntry, Brand, ChangeRequest, Membership, Project, Tenant, Token, User
from tests.support.pages import visitor
from tests.support.world import add_cluster

pytestmark = pytest.mark.usefixtures("unscoped")


@pytest.fixture
def staff(world):
    return visitor("localhost", world.staff.user)


@pytest.fixture
def aurora(world):
    return world.customer("aurora")


def add_url(model):
    return f"{list_url(model)}add/"


def operation_url(row, name):
    return f"{list_url(type(row))}{row.pk}/{name}/"


def refusal(response):
    """The errors of a form that came back, by field."""
    assert response.status_code == 200
    form = response.context["adminform"].form if "adminform" in response.context else response.context["form"]
    return {field: " ".join(errors) for field, errors in form.errors.items()}


def last_entry():
    entry = AuditEntry.objects.first()
    return entry.actor, entry.action


def png():
    encoded = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(encoded, "PNG")
    return SimpleUploadedFile("logo.png", encoded.getvalue())


def test_a_new_tenant_is_branded_audited_and_sent_to_the_clusters(staff):
    fields = {"slug": "nova", "name": "Nova", "color": "#0b6e4f", "logo": png(), "_continue": "1"}
    response = staff.post(add_url(Tenant), fields)
    tenant = Tenant.objects.get()
    assert response.url == page_url(tenant)
    assert (tenant.brand.color, bytes(tenant.brand.logo)[1:4]) == ("#0b6e4f", b"PNG")
    assert AuditEntry.objects.get(action="tenant.create").actor == "staff@operator.example"
    assert {request.cluster for request in ChangeRequest.objects.all()} == {"hq", "campus"}
    assert not LogEntry.objects.exists()


def test_a_bad_logo_leaves_no_tenant_and_keeps_what_was_typed(staff):
    logo = SimpleUploadedFile("logo.png", b"not an image")
    response = staff.post(add_url(Tenant), {"slug": "nova", "name": "Nova", "color": "#0b6e4f", "logo": logo})
    assert "must be a PNG" in refusal(response)["logo"]
    assert 'value="Nova"' in response.text
    assert not Tenant.objects.exists()
    assert not AuditEntry.objects.exists()


@pytest.mark.parametrize(("slug", "message"), [("aurora", "already a tenant"), ("No_Good", "lower-case")])
def test_a_taken_or_malformed_slug_is_refused(staff, aurora, slug, message):
    response = staff.post(add_url(Tenant), {"slug": slug, "name": "Nova", "color": "#0b6e4f"})
    assert message in str(refusal(response))


def test_editing_a_tenant_changes_its_name_and_brand_but_never_its_slug(staff, aurora):
    fields = {"slug": "other", "name": "Aurora Labs", "color": "#112233"}
    staff.post(page_url(aurora.tenant), fields | {"logo": png()})
    assert Tenant.objects.values_list("slug", "name", "brand__color").get() == (
        "aurora",
        "Aurora Labs",
        "#112233",
    )
    assert AuditEntry.objects.first().details["name"] == ["Aurora Inc", "Aurora Labs"]
    staff.post(page_url(aurora.tenant), fields)
    assert "data:image/png" in staff.get(page_url(aurora.tenant)).text
    staff.post(page_url(aurora.tenant), fields | {"remove_logo": "on"})
    assert not Brand.objects.get().logo


def test_a_tenant_without_a_contract_is_listed_as_expired(world, staff, aurora):
    world.customer("lapsed", contract=False)
    page = staff.get(list_url(Tenant, standing="expired")).context["cl"]
    assert [(t.slug, t.standing.status) for t in page.result_list] == [("lapsed", "expired")]


def test_suspending_and_resuming_ask_first_and_need_a_reason(staff, aurora):
    suspend, resume = (operation_url(aurora.tenant, name) for name in ("suspend", "resume"))
    assert "No new work starts" in staff.get(suspend).text
    assert "reason" in refusal(staff.post(suspend, {"reason": " "}))
    assert Tenant.objects.get().state == "active"

    staff.post(suspend, {"reason": "Unpaid"})
    assert Tenant.objects.get().state == "suspended"
    assert AuditEntry.objects.first().details == {"reason": "Unpaid"}
    page = staff.get(page_url(aurora.tenant)).text
    assert (suspend in page, resume in page) == (False, True)

    again = staff.post(suspend, {"reason": "Still unpaid"})
    assert "already suspended" in refusal(again)["__all__"]
    assert "Still unpaid" in again.text
    staff.post(resume, {"reason": "Paid"})
    assert Tenant.objects.get().state == "active"


def test_an_operation_on_a_missing_row_is_a_404(staff):
    assert {staff.get(f"{list_url(Tenant)}{pk}/suspend/").status_code for pk in ("0", "x")} == {404}


def test_a_project_is_created_once_and_keeps_its_slug(staff, aurora):
    fields = {"tenant": aurora.tenant.pk, "slug": "vision", "name": "Vision"}
    staff.post(add_url(Project), fields)
    project = Project.objects.get(slug="vision")
    assert aurora.owner.can("manage_project", project)
    assert "already has a project" in refusal(staff.post(add_url(Project), fields))["slug"]
    staff.post(page_url(project), {"slug": "other", "name": "Sight", "description": "Cameras"})
    project.refresh_from_db()
    assert (project.slug, project.name, project.description) == ("vision", "Sight", "Cameras")
    assert last_entry() == ("staff@operator.example", "project.update")


def test_a_role_is_given_by_email_changed_and_removed(staff, aurora):
    place = {"tenant": aurora.tenant.pk, "project": aurora.project.pk}
    staff.post(add_url(Membership), place | {"email": "New@Aurora.example", "role": "viewer"})
    held = Membership.objects.get(user__email="new@aurora.example")
    actor = Actor(held.user, aurora.tenant)
    assert not actor.can("submit_work", aurora.project)
    staff.post(page_url(held), {"role": "member"})
    assert actor.can("submit_work", aurora.project)
    assert "not a role in a project" in refusal(staff.post(page_url(held), {"role": "owner"}))["__all__"]
    assert staff.post(operation_url(held, "remove")).url == list_url(Membership)
    assert not actor.can("view_project", aurora.project)


def test_a_role_that_does_not_fit_its_place_makes_no_user(world, staff, aurora):
    fields = {"tenant": aurora.tenant.pk, "email": "new@aurora.example", "role": "member"}
    assert "not a role in a tenant" in refusal(staff.post(add_url(Membership), fields))["__all__"]
    elsewhere = fields | {"project": world.customer("other").project.pk}
    assert "not a project of" in refusal(staff.post(add_url(Membership), elsewhere))["project"]
    assert not User.objects.filter(email="new@aurora.example").exists()


def test_a_new_user_has_no_password_and_takes_nobodys_address_or_unix_name(staff):
    fields = {"email": "One@example.org", "unix_name": "one", "is_active": "on"}
    staff.post(add_url(User), fields)
    user = User.objects.get(email="one@example.org")
    assert (user.unix_name, user.is_staff, user.has_usable_password()) == ("one", False, False)
    assert AuditEntry.objects.filter(action="user.create", subject=user.email).exists()
    assert "already a user" in str(refusal(staff.post(add_url(User), fields)))
    second = fields | {"email": "two@example.org"}
    assert "already belongs to" in str(refusal(staff.post(add_url(User), second)))
    assert not User.objects.filter(email="two@example.org").exists()


def test_staff_edit_others_but_cannot_lock_themselves_out(world, staff, aurora):
    staff.post(page_url(aurora.member.user), {"name": "Member", "unix_name": "mem", "is_superuser": "on"})
    edited = User.objects.get(pk=aurora.member.user.pk)
    assert (edited.name, edited.unix_name, edited.is_active, edited.is_staff) == (
        "Member",
        "mem",
        False,
        True,
    )
    response = staff.post(page_url(world.staff.user), {"is_active": "on"})
    assert "lock yourself out" in refusal(response)["__all__"]
    assert User.objects.get(pk=world.staff.user.pk).is_staff


def test_a_tokens_secret_is_shown_once_and_works_until_it_is_revoked(staff, aurora):
    fields = {"user": aurora.member.user.pk, "tenant": aurora.tenant.pk, "name": "CI", "days": 7}
    response = staff.post(add_url(Token), fields)
    secret = re.search(r">(mg_[\w-]{40,})<", response.text)[1]
    assert "no-store" in response["Cache-Control"]
    assert actor_for_token(secret) == aurora.member
    token = Token.objects.get()
    assert secret not in staff.get(page_url(token)).text + staff.get(list_url(Token)).text
    staff.post(operation_url(token, "revoke"))
    assert actor_for_token(secret) is None


def test_a_member_gets_no_staff_token(staff, aurora):
    response = staff.post(add_url(Token), {"user": aurora.member.user.pk, "days": 7})
    assert "is not staff" in refusal(response)["__all__"]
    assert not Token.objects.exists()


@pytest.fixture
def pending(world):
    cluster = add_cluster("gated", {}, policy_approval="manual")
    return request_policy(world.staff, "A new tenant", [cluster], changes=["Add the account a"])[0]


def test_a_request_is_approved_as_it_was_shown(world, staff, pending):
    url = operation_url(pending, "approve")
    assert "<li>Add the account a</li>" in staff.get(page_url(pending)).text
    seen = staff.get(url).context["seen"]
    ChangeRequest.objects.update(changes=["Add the account a", "Remove the account b"])

    stale = staff.post(url, {"seen": seen})
    assert "Read it again" in refusal(stale)["__all__"]
    assert "Remove the account b" in stale.text
    assert ChangeRequest.objects.get().state == "pending"
    staff.post(url, {"seen": stale.context["seen"]})
    assert ChangeRequest.objects.values_list("state", "approver").get() == ("approved", world.staff.user.pk)


def test_a_rejected_request_keeps_its_note_and_cannot_be_approved(staff, pending):
    approve = operation_url(pending, "approve")
    seen = staff.get(approve).context["seen"]
    staff.post(operation_url(pending, "reject"), {"note": "Not today"})
    assert "no longer waiting" in refusal(staff.post(approve, {"seen": seen}))["__all__"]
    assert ChangeRequest.objects.values_list("state", "result").get() == ("rejected", "Not today")
    assert approve not in staff.get(page_url(pending)).text


def test_the_audit_log_is_searched_and_shows_old_and_new_values(staff, aurora):
    staff.post(page_url(aurora.project), {"name": "Renamed"})
    (entry,) = staff.get(list_url(AuditEntry, q="project.update")).context["cl"].result_list
    assert "Main → Renamed" in staff.get(page_url(entry)).text
