from datetime import UTC, datetime

import pytest

from billing.exports.formats import Dialect, Format
from billing.exports.runs import runs_written
from tenants.actions.institutions import affiliate, create_institution, disaffiliate
from tenants.actions.tenants import close_tenant
from tenants.admin.cells import list_url
from tenants.errors import Conflict, Forbidden, NotFound
from tenants.models import Affiliation, ChangeRequest, Institution, UsageRow


@pytest.fixture
def acme(world, unscoped):
    return world.customer("acme")


def everyone():
    return list(map(str, Affiliation.objects.all()))


def test_a_person_belongs_to_one_institution_in_each_tenant(world, acme):
    other = world.customer("other")
    arts, law = (create_institution(acme.owner, acme.tenant, slug, slug) for slug in ("arts", "law"))
    affiliate(other.owner, create_institution(other.owner, other.tenant, "law", "Law"), "a@example.org")
    assert affiliate(acme.owner, arts, "A@example.org")
    assert not affiliate(acme.owner, arts, "a@example.org")
    ChangeRequest.objects.update(state="applied")
    assert affiliate(acme.owner, law, "a@example.org")
    assert ChangeRequest.objects.filter(state="approved", reason__contains="belongs to acme/law").exists()
    assert everyone() == ["a@example.org of other/law", "a@example.org of acme/law"]
    with pytest.raises(NotFound):
        disaffiliate(acme.owner, arts, "a@example.org")
    close_tenant(world.staff, acme.tenant, "Gone")
    assert everyone() == ["a@example.org of other/law"]


def test_only_owners_and_staff_change_institutions(world, acme):
    law = create_institution(world.staff, acme.tenant, "law", "Law")
    with pytest.raises(Conflict):
        create_institution(acme.owner, acme.tenant, "law", "Again")
    for actor in (acme.billing, acme.admin, world.customer("other").owner):
        with pytest.raises(Forbidden):
            create_institution(actor, acme.tenant, "arts", "Arts")
        for action in (affiliate, disaffiliate):
            with pytest.raises(Forbidden):
                action(actor, law, "a@example.org")


def test_the_api_shows_a_member_only_their_own_institution(world, acme):
    owner, member, url = world.api(acme.owner), world.api(acme.member), "/api/v1/institutions/"
    for slug in ("arts", "law"):
        assert owner.post(url, {"slug": slug, "name": slug}).status_code == 201
    email = acme.member.user.email
    assert owner.post(f"{url}law/members/", {"email": email}).json()["members"] == [email]
    assert owner.patch(f"{url}law/", {"name": "Law"}).status_code == 200
    assert [row["name"] for row in member.get(url).json()["results"]] == ["Law"]
    assert owner.delete(f"{url}law/members/{email}/").status_code == 204
    assert member.get(f"{url}law/").status_code == 404


def test_staff_add_and_remove_people_in_the_admin(world, acme, client):
    client.force_login(world.staff.user)
    client.defaults["HTTP_HOST"] = "localhost"
    client.post(f"{list_url(Institution)}add/", {"tenant": acme.tenant.pk, "slug": "law", "name": "Law"})
    page = f"{list_url(Institution)}{Institution.objects.get().pk}"
    client.post(f"{page}/add_person/", {"email": "a@example.org"})
    assert everyone() == ["a@example.org of acme/law"]
    client.post(f"{page}/remove_person/", {"email": "a@example.org"})
    assert everyone() == []


def test_an_export_has_the_institution_and_the_reservation(acme):
    start, end = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 2, tzinfo=UTC)
    row = {"key": "k", "project": "main", "meter": "gpu_seconds", "quantity": 60, "start": start, "end": end}
    UsageRow.objects.create(tenant=acme.tenant, institution="law", reservation="r1", **row)
    pieces = runs_written(UsageRow.objects.all(), start, end, Format.CSV, Dialect.PLAIN)
    header, line = b"".join(pieces).decode().splitlines()
    assert header.endswith(",gpu_model,institution,reservation,model,estimated")
    assert line.endswith(",law,r1,,false")
