import pytest

from federation.actions.clusters import forget_cluster
from federation.actions.volumes import (
    create_volume,
    delete_volume,
    set_volume_grants,
    update_volume,
    volumes_of,
)
from federation.models import Cluster, Volume
from federation.signals import fleet_changed
from tenants.actions.projects import create_project
from tenants.admin.cells import list_url, page_url
from tenants.errors import Conflict, Forbidden, Refused
from tenants.models import AuditEntry

DATA = {"kind": "ceph", "path": "/data", "source": "mon1:/", "clusters": ["hq", "campus"], "home": "hq"}


@pytest.fixture
def data(world, unscoped):
    return create_volume(world.staff, "data", **DATA)


def test_a_project_may_use_what_is_public_or_granted_to_it(world, data):
    acme, other = world.customer("acme"), world.customer("other")
    create_volume(world.staff, "commons", kind="nfs", path="/commons", public=True)
    assert set_volume_grants(world.staff, data, [acme.project])
    assert not set_volume_grants(world.staff, data, [acme.project])
    for customer, names in ((acme, ["commons", "data"]), (other, ["commons"])):
        with customer.member.scope():
            assert list(map(str, volumes_of(customer.project))) == names
    set_volume_grants(world.staff, data, [other.project])
    assert list(map(str, volumes_of(acme.project))) == ["commons"]
    assert AuditEntry.objects.filter(tenant=acme.tenant, action__startswith="volume.").count() == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state_path": "/database/state"}, "is not on the volume"),
        ({"state_path": "/data/../etc"}, "absolute path"),
        ({"path": "data"}, "absolute path"),
        ({"clusters": ["campus"]}, "hq is the home of data, so it must mount it"),
        ({"clusters": ["hq", "moon"]}, "There is no cluster 'moon'"),
        ({"kind": "fat"}, "kind 'fat'"),
    ],
)
def test_a_volume_that_contradicts_itself_is_refused(world, data, change, message):
    with pytest.raises(Refused, match=message):
        update_volume(world.staff, data, **change)
    assert update_volume(world.staff, data, **DATA) == []


def test_a_change_of_mounts_is_audited_and_announced_for_the_old_and_the_new(world, data):
    heard = []

    def listen(cluster, **_):
        heard.append(cluster.name)

    fleet_changed.connect(listen)
    assert update_volume(world.staff, data, clusters=["campus"], home="") == ["clusters", "home"]
    fleet_changed.disconnect(listen)
    assert sorted(heard) == ["campus", "hq"]
    assert AuditEntry.objects.get(action="volume.update").details["clusters"] == ["campus, hq", "campus"]


def test_a_removed_cluster_mounts_nothing(world, data):
    forget_cluster(world.staff, Cluster.objects.get(name="hq"))
    data.refresh_from_db()
    assert (data.home, Volume.clusters.through.objects.count()) == (None, 1)


def test_only_staff_delete_a_volume_and_only_when_nothing_refers_to_it(world, data):
    acme = world.customer("acme")
    set_volume_grants(world.staff, data, [acme.project])
    with pytest.raises(Forbidden):
        delete_volume(acme.owner, data)
    with pytest.raises(Conflict, match="while it has 1 volume grant"):
        delete_volume(world.staff, data)
    set_volume_grants(world.staff, data, [])
    delete_volume(world.staff, data)
    assert not Volume.objects.exists()


def test_the_api_shows_members_their_own_volumes_without_the_source(world, unscoped):
    acme, other = world.customer("acme"), world.customer("other")
    create_project(acme.owner, acme.tenant, "hidden", "Hidden")
    staff, member = world.api(world.staff), world.api(acme.member)
    assert staff.post("/api/v1/volumes/", DATA | {"name": "data", "projects": ["no/such"]}).status_code == 404
    made = staff.post("/api/v1/volumes/", DATA | {"name": "data", "projects": ["acme/hidden", "other/main"]})
    assert (made.status_code, made.json()["source"]) == (201, "mon1:/")
    assert member.get("/api/v1/volumes/").json()["results"] == []

    staff.patch("/api/v1/volumes/data/", {"projects": ["acme/hidden", "acme/main", "other/main"]})
    (row,) = member.get("/api/v1/volumes/").json()["results"]
    assert (row["projects"], row["clusters"], "source" in row) == (["acme/main"], ["hq", "campus"], False)
    assert world.api(other.owner).patch("/api/v1/volumes/data/", {"public": True}).status_code == 403


def test_staff_make_and_change_a_volume_in_the_admin(world, unscoped, client):
    project, hq = world.customer("acme").project, Cluster.objects.get(name="hq")
    client.force_login(world.staff.user)
    client.defaults["HTTP_HOST"] = "localhost"
    form = {"name": "data", "kind": "nfs", "path": "/data", "home": hq.pk}
    assert "so it must mount it" in client.post(f"{list_url(Volume)}add/", form).text
    form |= {"clusters": [hq.pk], "projects": [project.pk]}
    assert client.post(f"{list_url(Volume)}add/", form).status_code == 302
    (volume,) = volumes_of(project)
    assert client.get(page_url(volume)).context["adminform"].form.initial["projects"] == [project.pk]
    assert client.post(page_url(volume), form | {"projects": [], "home": ""}).status_code == 302
    assert (list(volumes_of(project)), Volume.objects.get().home) == ([], None)
