"""Onboarding, the search box, viewing a tenant's portal, and an owner's list of people."""

import time
from urllib.parse import urlsplit

from django_scopes import scopes_disabled

from portal.accounts.sessions import LOOKING_UNTIL
from tenants.actions.members import set_role
from tenants.models import AuditEntry, Letter, Membership, Tenant
from tests.support.pages import body, signed_in, visitor, words

NEW = {
    "name": "Harbour Lab",
    "slug": "harbour",
    "color": "#0b6e4f",
    "domain": "gpu.harbour.example",
    "reference": "H-1",
    "currency": "EUR",
    "starts": "2020-01-01",
    "ends": "2090-01-01",
    "burst": 4,
    "priority": 50,
    "reserved:h100": 8,
    "guaranteed:h100": "2.50",
    "reclaimable:a100": "0",
    "owner": "Head@harbour.example",
    "with_project": "on",
}


def test_one_form_makes_a_tenant_whose_owner_can_start_or_makes_nothing(world, unscoped):
    staff = visitor("localhost", world.staff.user)
    assert "h100 24 unsold now" in words(staff.get("/admin/onboard/"))
    refused = staff.post("/admin/onboard/", NEW | {"reserved:h100": 99})
    assert "would oversell" in words(refused)
    assert 'value="Harbour Lab"' in body(refused)
    assert (Tenant.objects.count(), Letter.objects.count()) == (0, 0)

    assert "open at http://gpu.harbour.example" in words(staff.post("/admin/onboard/", NEW, follow=True))
    contract = Tenant.objects.get().contracts.get()
    assert [(line.gpu_model, line.gpus) for line in contract.reserved.all()] == [("h100", 8)]
    assert sorted((p.gpu_model, p.tier, p.per_gpu_hour) for p in contract.prices.all()) == [
        ("a100", "reclaimable", 0),
        ("h100", "guaranteed", 2.5),
    ]
    link = urlsplit(Letter.objects.get().link)
    password = dict.fromkeys(["password1", "password2"], "a long enough password")
    owner = visitor(link.netloc)
    assert "--brand: #0b6e4f" in body(owner.post(link.path, password, follow=True))
    assert "Main" in words(owner.get("/workloads/new/"))


def test_one_box_finds_anything(world, monkeypatch):
    acme = world.customer("acme")
    workload = acme.submit(name="protein folding")
    staff = visitor("localhost", world.staff.user)
    front = staff.get("/admin/")
    assert 'action="/admin/find/"' in body(front)
    assert "h100 0 / 16" in words(front)
    for wanted, group in [
        ("ACME", "Tenants"),
        ("viewer@", "Users"),
        ("hq-a100", "Nodes"),
        ("protein", "Workloads"),
        (workload.pk, "Workloads"),
        ("budget", "Pages"),
    ]:
        found = staff.get("/admin/find/", {"q": wanted})
        titles = [g["title"] for g in found.context["groups"]] if found.status_code == 200 else [found.url]
        assert group.lower().removesuffix("s") in str(titles).lower(), (wanted, titles)
    monkeypatch.setattr("portal.admin.finding.RECENT", 0)
    assert staff.get("/admin/find/", {"q": workload.pk}).url.endswith(f"/{workload.pk}/change/")
    for chosen, shown in (("", True), (acme.tenant.pk, True), (world.customer("other").tenant.pk, False)):
        listed = staff.get("/admin/scheduling/workload/", {"project__tenant__id__exact": chosen})
        assert ("protein folding" in words(listed)) == shown
    for odd in ("9" * 40, "'\"%_\\", "<b>x</b>"):
        assert "Nothing matches" in words(staff.get("/admin/find/", {"q": odd}))


def test_staff_view_a_portal_on_record_and_change_nothing(world):
    acme, other = world.customer("acme"), world.customer("other")
    workload = acme.submit(name="protein folding")
    staff = visitor("localhost", world.staff.user)
    asking = f"/admin/tenants/tenant/{acme.tenant.pk}/look/"
    assert staff.post(asking, {"reason": " "}).status_code == 200
    link = urlsplit(staff.post(asking, {"reason": "Ticket 7"}).url)
    ticket, onlooker = f"{link.path}?{link.query}", visitor(link.netloc)
    assert visitor(other.host).get(ticket).status_code == 404
    assert "You are viewing Acme Inc as staff" in words(onlooker.get(ticket, follow=True))
    assert visitor(acme.host).get(ticket).status_code == 404
    with scopes_disabled():
        entry = AuditEntry.objects.get(action="tenant.view")
    assert (entry.actor, entry.tenant, entry.details) == (
        str(world.staff),
        acme.tenant,
        {"reason": "Ticket 7"},
    )

    assert "protein folding" in words(onlooker.get("/workloads/"))
    for path in (
        "/contract/",
        "/settings/",
        "/people/",
        "/projects/main/",
        "/playground/",
        "/keys/",
        "/tokens/",
    ):
        assert onlooker.get(path).status_code == 200, path
    for path in (f"/workloads/{workload.pk}/cancel/", "/tokens/", "/settings/", "/accounts/command/"):
        assert onlooker.post(path).status_code == 403
    assert onlooker.get("/accounts/2fa/recovery-codes/").status_code == 403

    session = onlooker.session
    session[LOOKING_UNTIL] = time.time() - 1
    session.save()
    assert onlooker.get("/").url.startswith("/accounts/login/")


def test_an_owner_sees_everyone_and_removes_someone_from_everything(world, unscoped):
    acme, other = world.customer("acme"), world.customer("other")
    set_role(world.staff, other.project, "member@acme.example", "admin")
    for email in ("member@acme.example", "caller@acme.example"):
        set_role(acme.owner, acme.tenant, email, "guest")
    owner = signed_in(acme.owner)
    assert [person.email for person in owner.get("/people/?role=guest").context["page"]] == [
        "caller@acme.example",
        "member@acme.example",
    ]
    (person,) = world.api(acme.owner).get("/api/v1/people/?search=member@").json()["results"]
    assert person["roles"] == [{"project": "main", "role": "member"}, {"project": None, "role": "guest"}]
    assert "caller@" not in body(world.api(acme.member).get("/api/v1/tenants/acme/members/"))
    assert world.api(acme.admin).get("/api/v1/people/").status_code == 403

    owner.post("/people/", {"email": "member@acme.example"})
    assert [held.tenant for held in Membership.objects.filter(user=acme.member.user)] == [other.tenant]
    assert world.api(acme.owner).delete("/api/v1/people/owner@acme.example/").status_code == 409
