from decimal import Decimal

import pytest

from federation.models import Cluster, Volume
from inference.actions.endpoints import create_model, retire_endpoint, update_model
from inference.actions.services import create_service, update_service
from inference.actions.tidying import retire_for_the_offboarded
from inference.models import Endpoint
from inference.reading.fitting import fit_of
from tenants.actions.members import remove_member, set_role
from tenants.actions.tenants import close_tenant
from tenants.errors import Conflict, Forbidden, NotFound, Refused
from tenants.models import AuditEntry, Tenant
from tests.support import configs
from tests.support.hub import gguf_head, running_hub

pytestmark = pytest.mark.usefixtures("unscoped")
SMALL = {"source": "org/small", "config": configs.SMOLLM2}


@pytest.fixture
def hub(monkeypatch):
    with running_hub(monkeypatch) as running:
        yield running


def test_an_engine_at_a_url_needs_no_tenant_of_the_operators(world):
    model = create_model(world.staff, "old", url="http://127.0.0.1:9000/v1/", output_cost=0.3)
    assert (model.url, model.state, model.concurrency) == ("http://127.0.0.1:9000/v1", "ready", 256)
    assert (model.public, model.output_cost, fit_of(model)) == (True, Decimal("0.3"), None)
    assert update_model(world.staff, model, url="http://127.0.0.1:9000/v1/", output_cost=0.3) == []
    assert not Tenant.objects.exists()


def test_shared_models_get_one_tenant_under_a_free_slug_and_a_user_that_cannot_sign_in(world):
    world.customer("operator")
    first, second = (create_model(world.staff, name, **SMALL) for name in ("one", "two"))
    assert Tenant.objects.get(house=True).slug == "operator-2"
    assert first.user == second.user
    assert (first.user.unix_name, first.user.has_usable_password()) == ("moorage-serving", False)
    assert (first.state, first.context, first.max_replicas) == ("unloaded", 8192, 4)


def test_the_hub_is_asked_once_and_sees_the_operators_token_only_for_staff(world, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_ours")
    sizes = {
        "model-1.safetensors": 9 * 10**9,
        "model-2.safetensors": 8 * 10**9,
        "consolidated.safetensors": 1,
    }
    hub.add("org/8b", sizes, **{"config.json": configs.LLAMA_8B})
    model = create_model(world.staff, "8b", source="org/8b")
    assert fit_of(model).arithmetic[0] == "Weights: 17.0 GB, from 17.0 GB of files."
    assert update_model(world.staff, model, source="org/8b", engine="vllm") == []
    assert update_model(world.staff, model, concurrency=8) == ["concurrency"]
    acme = world.customer("acme")
    create_model(acme.admin, "own", project=acme.project, source="org/8b")
    assert hub.tokens == ["Bearer hf_ours"] * 2 + [None] * 2
    with pytest.raises(Refused, match=r"The hub has no config\.json for org/none"):
        create_model(world.staff, "none", source="org/none")


def test_a_repository_of_gguf_files_is_sized_by_the_one_that_is_chosen(world, hub):
    head = gguf_head(block_count=2, embedding_length=64, context_length=512, **{"attention.head_count": 2})
    sizes = {"q4-00001-of-00002.gguf": 30, "q4-00002-of-00002.gguf": 12, "q8.gguf": 80}
    hub.add("org/gguf", sizes, **{"q4-00001-of-00002.gguf": head})
    with pytest.raises(Refused, match=r"Give one as the file: q4-00001-of-00002.gguf, q8.gguf\.$"):
        create_model(world.staff, "g", source="org/gguf", engine="llama.cpp")
    model = create_model(world.staff, "g", source="org/gguf", file="q4-00001-of-00002.gguf")
    assert (model.engine, model.anatomy["weight_bytes"], model.context) == ("llama.cpp", 42, 512)


def test_what_fits_nowhere_is_refused_with_the_arithmetic(world):
    with pytest.raises(Refused, match=r"(?s)Weights: 811.7 GB.*8 x h100 is too small: 107.6 GB on each"):
        create_model(world.staff, "huge", source="org/huge", config=configs.LLAMA_405B)
    model = create_model(world.staff, "70b", source="org/70b", config=configs.LLAMA_70B)
    for change, why in [
        ({"concurrency": 1000}, "fits no GPUs"),
        ({"gpu_model": "l40s", "cluster": "hq"}, "There are no l40s GPUs"),
        ({"image": "vllm/vllm-openai:v0.11.0"}, "An image needs Pyxis"),
    ]:
        with pytest.raises(Refused, match=why):
            update_model(world.staff, model, **change)
    Cluster.objects.filter(name="campus").update(pyxis=True)
    update_model(world.staff, model, image="vllm/vllm-openai:v0.11.0")
    assert {option.cluster for option in fit_of(model).options} == {"campus"}


def test_bad_settings_are_refused_in_words(world):
    acme = world.customer("acme")
    Volume.objects.create(name="data", kind="nfs", path="/data", public=True)
    Volume.objects.create(name="theirs", kind="nfs", path="/theirs")
    for settings, why in [
        ({"source": ""}, "Give a source"),
        *(({"source": s}, "OWNER/NAME") for s in ("http://x.example/a", "a/../b", "a/b/c", "a/b?x", "a/b\n")),
        ({"source": "/data/../etc"}, "absolute path"),
        *(({"source": s}, "one of the project's volumes: /data.") for s in ("/theirs/m", "/database/m")),
        ({"revision": "../../x"}, "Give the revision"),
        ({"file": "../x.gguf"}, "inside the source"),
        ({"engine": "tgi"}, "not a valid choice"),
        ({"arguments": ["--port", "1"]}, "Moorage decides --port"),
        ({"context": 9000}, "made for 8,192 tokens"),
        ({"concurrency": "many"}, "must be an integer"),
        ({"serving": "on-demand", "min_replicas": 2}, "keeps no minimum"),
        ({"min_replicas": 3, "max_replicas": 2}, "below the minimum of 3"),
        ({"config": {"hidden_size": 8}}, "it has no num_hidden_layers"),
        ({"input_cost": 0}, "Only staff can set a model's input cost"),
        ({"source": "", "url": "http://x.example"}, "Only staff can set a model's url"),
        ({"colour": "red"}, "There is no setting 'colour'"),
    ]:
        with pytest.raises(Refused, match=why):
            create_model(acme.admin, "m", project=acme.project, **SMALL | settings)
    for url in (
        "ftp://x.example",
        "http://",
        "http://u:p@x.example",
        "http://x.example:a",
        "http://x.example/?k",
    ):
        with pytest.raises(Refused, match="URL"):
            create_model(world.staff, "m", url=url)


def test_only_its_managers_touch_a_model_and_a_name_gives_nothing_away(world):
    acme, rival = world.customer("acme"), world.customer("rival")
    shared = create_model(world.staff, "m", tenants=[rival.tenant], **SMALL)
    with acme.admin.scope():
        own = create_model(acme.admin, "m", project=acme.project, serving="always-on", **SMALL)
        assert (own.private, own.user, own.min_replicas) == (True, acme.admin.user, 1)
        assert update_model(acme.admin, own, serving="on-demand") == ["serving", "min_replicas"]
    for error, attempt in [
        (Conflict, lambda: create_model(acme.admin, "m", project=acme.project, **SMALL)),
        (Conflict, lambda: create_model(rival.admin, "m", project=rival.project, **SMALL)),
        (Refused, lambda: create_model(world.staff, "n", url="http://gpu1..invalid/v1")),
        (Forbidden, lambda: create_model(acme.member, "n", project=acme.project, **SMALL)),
        (Forbidden, lambda: create_model(acme.owner, "n", project=acme.project, **SMALL)),  # not a member
        (Forbidden, lambda: create_model(acme.admin, "n", **SMALL)),
        (Forbidden, lambda: update_model(rival.admin, shared, description="x")),
        (Forbidden, lambda: update_model(world.staff, own, arguments=["--seed", "1"])),
        (NotFound, lambda: retire_endpoint(rival.admin, own)),
        (Refused, lambda: update_model(acme.admin, own, public=True)),
        (Conflict, lambda: update_model(world.staff, shared, project=acme.project)),
    ]:
        with pytest.raises(error):
            attempt()
    retire_endpoint(acme.admin, own)
    assert set(update_model(world.staff, shared, project=acme.project)) == {"project", "tenants"}
    assert update_model(world.staff, shared, project=None) == ["project"]
    assert (shared.tenant, shared.public) == (None, False)


def test_a_service_runs_as_whoever_last_chose_its_command_and_keeps_secrets_out_of_the_log(world):
    acme = world.customer("acme")
    set_role(world.staff, acme.project, acme.owner.user.email, "member")
    settings = {"command": "agent --token=hunter2", "environment": {"PASSWORD": "hunter2"}}
    with acme.admin.scope():
        service = create_service(acme.admin, acme.project, "agent", **settings)
        assert (service.serving, service.min_replicas, service.max_replicas) == ("always-on", 1, 1)
        assert update_service(acme.owner, service, **settings) == []
        with pytest.raises(Refused, match="Give the environment again"):
            update_service(acme.owner, service, command="env")
        assert update_service(acme.owner, service, environment={"A": "hunter2"}) == ["user", "environment"]
    assert service.user == acme.owner.user
    assert "hunter2" not in str(list(AuditEntry.objects.values_list("details")))
    for name, change, why in [
        ("agent", {}, "already has a service"),
        ("a/b", {}, "a part of its URL"),
        ("b", {"command": " "}, "Give a command"),
        ("b", {"gpus": 9}, "can never run"),
        ("b", {"volumes": ["none"]}, "no volume"),
        ("b", {"environment": {"PORT": "80"}}, "Moorage sets PORT"),
        ("b", {"environment": {"A": 1}}, "all as text"),
        ("b", {"health_path": "/a b"}, "health path"),
    ]:
        with pytest.raises(Refused, match=why):
            create_service(acme.admin, acme.project, name, **settings | change)


def test_the_serving_user_leaves_with_the_last_pinned_model_and_endpoints_with_their_tenant(world):
    acme = world.customer("acme")
    one, other = (create_model(world.staff, name, project=acme.project, **SMALL) for name in ("a", "b"))
    retire_endpoint(world.staff, one)
    with pytest.raises(Conflict, match="comes and goes with them"):
        remove_member(acme.admin, acme.project, other.user.email)
    retire_endpoint(world.staff, other)
    assert not acme.project.memberships.filter(user=other.user).exists()

    create_model(world.staff, "a", project=acme.project, **SMALL)
    create_service(acme.admin, acme.project, "agent", command="true")
    close_tenant(world.staff, acme.tenant, "Gone")
    retire_for_the_offboarded()
    assert not Endpoint.objects.filter(retired_at=None).exists()
