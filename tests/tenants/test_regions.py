import pytest

from tenants.actions.regions import set_regions, set_regions_of
from tenants.admin.cells import page_url
from tenants.errors import Conflict, Refused
from tenants.models import ChangeRequest, Project


@pytest.fixture
def acme(world, unscoped):
    return world.customer("acme")


def allowed():
    return Project.objects.get().allowed_regions


def test_a_project_narrows_its_tenants_regions_and_policy_is_written_again(world, acme):
    assert allowed() is None
    ChangeRequest.objects.update(state="applied")
    assert set_regions_of(world.staff, acme.tenant, ["uk", "eu", "eu"])
    assert ChangeRequest.objects.filter(state="approved", reason="The regions of acme changed").exists()
    assert not set_regions_of(world.staff, acme.tenant, ["eu", "uk"])
    set_regions_of(world.staff, acme.project, ["eu", "us"])
    assert allowed() == {"eu"}


def test_no_change_leaves_a_project_with_nowhere_to_run_but_both_can_move_together(world, acme):
    set_regions(world.staff, acme.tenant, {acme.tenant: ["eu"], acme.project: ["eu"]})
    for place in (acme.tenant, acme.project):
        with pytest.raises(Conflict, match="acme/main could run nowhere"):
            set_regions_of(world.staff, place, ["uk"])
        place.refresh_from_db()
    assert allowed() == {"eu"}
    set_regions(world.staff, acme.tenant, {acme.tenant: ["uk"], acme.project: ["uk"]})
    assert allowed() == {"uk"}


@pytest.mark.parametrize("region", ["EU", "", "eu west", "e" * 41])
def test_a_region_is_a_slug(world, acme, region):
    with pytest.raises(Refused, match=r"^region "):
        set_regions_of(world.staff, acme.tenant, [region])


@pytest.mark.parametrize("url", ["/api/v1/tenants/acme/", "/api/v1/projects/main/"])
def test_only_staff_set_regions_through_the_api(world, acme, url):
    owner = world.api(acme.owner)
    assert owner.patch(url, {"regions": ["eu"]}).status_code == 403
    assert world.api(world.staff).patch(url, {"regions": ["eu"]}).status_code == 200
    assert owner.patch(url, {"regions": []}).status_code == 403
    assert owner.get(url).json()["regions"] == ["eu"]


def test_staff_type_regions_as_words_in_the_admin(world, acme, client):
    client.force_login(world.staff.user)
    client.defaults["HTTP_HOST"] = "localhost"
    client.post(page_url(acme.tenant), {"name": "Acme", "color": "#000000", "regions": "uk,eu"})
    assert 'value="eu, uk"' in client.get(page_url(acme.tenant)).text
    assert "could run nowhere" in client.post(page_url(acme.project), {"name": "Main", "regions": "us"}).text
    client.post(page_url(acme.project), {"name": "Main", "regions": "uk"})
    assert allowed() == {"uk"}
    client.post(page_url(acme.project), {"name": "Main", "regions": ""})
    assert allowed() == {"eu", "uk"}
