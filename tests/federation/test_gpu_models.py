import pytest

from federation.actions.discovery import record_nodes
from federation.actions.gpus import describe_gpu_model, map_gpu_model
from federation.models import Cluster, GpuModel
from federation.slurm.records import Gpus, Node, NodeState
from tenants.admin.cells import list_url, page_url
from tenants.errors import Forbidden, Refused
from tenants.models import AuditEntry


@pytest.fixture
def hq(world, unscoped):
    return Cluster.objects.get(name="hq")


def discover(cluster, *models):
    nodes = [
        Node(f"n{number}", NodeState.UP, 8, 1000, (Gpus(4, model),), 0, (), (), "")
        for number, model in enumerate(models)
    ]
    record_nodes(cluster, nodes)
    return {model.name: (model.standing, model.card.memory_gb) for model in cluster.gpu_models.all()}


def test_discovery_maps_what_it_knows_and_keeps_the_rest_usable_by_name(hq):
    assert discover(hq, "A100_80", "A100_80", "zeta9", "") == {
        "a100_80": ("recognised", 80),
        "zeta9": ("unknown", 0),
        "gpu": ("unknown", 0),
    }
    assert GpuModel.objects.get(name="zeta9").card.name == "zeta9"
    assert discover(hq, "l40s") == {"l40s": ("recognised", 48)}


def test_what_staff_said_outlasts_discovery_and_the_nodes_themselves(world, hq):
    discover(hq, "a100", "zeta9")
    assert map_gpu_model(world.staff, hq, "a100", "a100-80gb") == ["mapped_to"]
    describe_gpu_model(world.staff, hq, "zeta9", vendor="amd", memory_gb=24, precisions=["fp8", "fp32"])
    stated = {"a100": ("mapped", 80), "zeta9": ("described", 24)}
    assert discover(hq, "t4") == stated | {"t4": ("recognised", 16)}
    assert discover(hq, "a100", "zeta9") == stated
    assert GpuModel.objects.get(name="zeta9").card.precisions == {"fp32", "fp8"}
    assert AuditEntry.objects.filter(action="gpu_model.update").count() == 2

    map_gpu_model(world.staff, hq, "a100", "")
    map_gpu_model(world.staff, hq, "zeta9", "h100-3g.40gb")
    assert discover(hq, "a100", "zeta9") == {"a100": ("recognised", 40), "zeta9": ("mapped", 40)}


def test_a_wrong_card_or_description_is_refused_with_what_to_do(world, hq):
    with pytest.raises(Refused, match=r"no card 'a100_80'\. Did you mean a100-80gb"):
        map_gpu_model(world.staff, hq, "big", "a100_80")
    for fields, message in [
        ({}, "needs the memory"),
        ({"memory_gb": -1}, "memory"),
        ({"memory_gb": 8, "precisions": ["fp7"]}, "'fp7' is not a precision"),
        ({"memory_gb": 8, "vendor": "acme"}, "vendor 'acme'"),
        ({"memory_gb": 8, "compute_capability": "sm_90"}, "like 9.0"),
    ]:
        with pytest.raises(Refused, match=message):
            describe_gpu_model(world.staff, hq, "big", **fields)
    with pytest.raises(Forbidden):
        map_gpu_model(world.customer("acme").owner, hq, "big", "t4")
    assert not GpuModel.objects.filter(name="big").exists()


def test_staff_find_an_unknown_model_on_the_overview_and_settle_it(world, hq, client):
    discover(hq, "h100", "zeta9")
    client.force_login(world.staff.user)
    client.defaults["HTTP_HOST"] = "localhost"
    page = page_url(GpuModel.objects.get(name="zeta9"))
    assert page in client.get("/admin/").text
    unknown = client.get(list_url(GpuModel, standing="unknown")).context["cl"].result_list
    assert [model.name for model in unknown] == ["zeta9"]

    blank = {"memory_gb": 0, "island": 1}
    assert "needs the memory" in client.post(page, blank | {"vendor": "amd"}).text
    assert "not both" in client.post(page, blank | {"mapped_to": "l4", "memory_gb": 12}).text
    for sent, standing in [
        ({"memory_gb": 12}, "described"),
        ({}, "unknown"),
        ({"mapped_to": "l4"}, "mapped"),
    ]:
        assert client.post(page, blank | sent).status_code == 302
        assert GpuModel.objects.get(name="zeta9").standing == standing
    assert "Every model is known" in client.get("/admin/").text


def test_members_read_the_catalogue_and_the_models_and_only_staff_change_them(world, hq):
    discover(hq, "zeta9")
    member, staff = world.api(world.customer("acme").viewer), world.api(world.staff)
    cards = {card["name"]: card for card in member.get("/api/v1/catalogue/").json()["results"]}
    assert cards["mi355x"]["precisions"] == ["fp64", "fp32", "bf16", "fp16", "int8", "fp8", "fp4"]
    (row,) = member.get("/api/v1/gpu-models/?limit=5").json()["results"][-1:]
    assert (row["name"], row["standing"]) == ("zeta9", "unknown")
    url = f"/api/v1/gpu-models/{row['id']}/"
    assert member.put(url, {"card": "t4"}).status_code == 403
    assert staff.put(url, {"card": "t4", "memory_gb": 8}).status_code == 400
    assert staff.put(url, {"card": "t4"}).json()["card"] == cards["t4"]
    assert staff.put(url, {"memory_gb": 8}).json()["standing"] == "described"
