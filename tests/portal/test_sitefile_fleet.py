import pytest

from federation.actions.volumes import volumes_of
from federation.models import Cluster, Link, Volume
from portal.sitefile.applying import apply_site
from tenants.errors import Refused
from tenants.models import Affiliation, AuditEntry, Project

SITE = """\
volumes:
  - name: data
    kind: ceph
    path: /data
    state_path: /data/state
    clusters: [hq, far]
    home: far
    projects: [acme/main]
links:
  - {between: [far, hq], gbps: 2.5}
clusters:
  - name: far
    region: eu
    standby: true
    address: login.far.example:22
    gpu_models:
      Big: a100-80gb
      odd: {vendor: amd, memory_gb: 24, precisions: [fp16, fp32]}
tenants:
  - slug: acme
    regions: [eu, uk]
    institutions:
      - {slug: law, name: Law, members: [Dean@acme.example]}
      - {slug: arts, members: [tutor@acme.example]}
    projects:
      - slug: main
        regions: [eu]
"""


@pytest.fixture
def apply(world, unscoped):
    return lambda text: apply_site(world.staff, text.encode()).changes


def test_the_fleet_is_applied_as_written_and_a_second_time_changes_nothing(apply):
    apply(SITE)
    far, project = Cluster.objects.get(name="far"), Project.objects.get()
    assert (far.region, far.standby, far.address) == ("eu", True, "login.far.example:22")
    assert {model.name: model.card.memory_gb for model in far.gpu_models.all()} == {"big": 80, "odd": 24}
    assert Link.objects.get(one__name="hq", other=far).gbps == 2.5
    assert (volumes_of(project).get().home, project.allowed_regions) == (far, {"eu"})
    assert str(Affiliation.objects.first()) == "dean@acme.example of acme/law"

    entries = AuditEntry.objects.count()
    assert apply(SITE) == []
    assert apply("volumes: [{name: data}]\ntenants: [{slug: acme, institutions: [{slug: law}]}]") == []
    assert AuditEntry.objects.count() == entries


def test_a_tenant_and_its_projects_change_region_in_one_file(apply):
    apply(SITE)
    with pytest.raises(Refused, match="Line 1: acme/main could run nowhere"):
        apply("tenants: [{slug: acme, regions: [us]}]")
    moved = SITE.replace("[eu, uk]", "[us]").replace("[eu]", "[us]")
    assert apply(moved) == ["Update tenant acme: regions", "Update project acme/main: regions"]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("    kind: ceph\n", "", "Line 2: this item of volumes lacks kind"),
        ("/data/state", "/state", "Line 5: The state path /state is not on the volume"),
        ("[hq, far]", "[hq, moon]", "Line 6: There is no cluster 'moon'"),
        ("[hq, far]", "[hq]", "Line 7: far is the home of data"),
        ("[acme/main]", "\n      - acme/none", "Line 9: There is no project 'none'"),
        ("[far, hq]", "[far]", "Line 10: between must name two clusters"),
        ("[far, hq]", "[far, far]", "Line 10: A link joins two clusters"),
        ("2.5", "10G", "Line 10: gbps is '10G', but must be a number"),
        (
            "2.5}",
            "1}\n  - {between: [hq, far], gbps: 2}",
            "Line 11: the link from hq to far is already given",
        ),
        ("region: eu", "region: EU", "Line 13: region 'EU'"),
        ("example:22", "example", "Line 15: address 'login.far.example': Write it as HOST:PORT"),
        ("a100-80gb", "a100-80", "Line 17: The catalogue has no card 'a100-80'. Did you mean a100-80gb?"),
        ("fp16", "half", "Line 18: 'half' is not a precision"),
        ("[eu, uk]", "eu", "Line 21: regions must be a list"),
        ("[eu, uk]", "[eu, U K]", "Line 21: region 'U K'"),
        ("tutor@", "dean@", "Line 24: dean@acme.example is already given on line 23"),
        ("[eu]", "[us]", "Line 27: acme/main could run nowhere"),
    ],
)
def test_a_mistake_names_its_line_and_nothing_is_applied(apply, right, wrong, message):
    with pytest.raises(Refused) as refusal:
        apply(SITE.replace(right, wrong))
    assert str(refusal.value).startswith(message)
    assert (Volume.objects.count(), Project.objects.count(), Cluster.objects.count()) == (0, 0, 2)
