import csv
import json
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from billing.api.usage import UsageSerializer
from inference.actions.budgets import override_budget
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.actions.services import create_service
from inference.models import Endpoint
from inference.reading.catalogue import may_manage
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tests.support.calls import add_replica, book_call
from tests.support.configs import LLAMA_405B, SMOLLM2
from tests.support.pages import body

API = "/api/v1/"
URL = "http://127.0.0.1:9/v1"
SMALL = {"source": "org/small", "config": SMOLLM2}


@pytest.fixture
def acme(world, unscoped):
    return world.customer("acme")


def ask(client, method, path, data=None, status=200):
    response = getattr(client, method)(API + path, data)
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def listed(client, path, field="name"):
    return [row[field] for row in ask(client, "get", path)["results"]]


def test_staff_register_change_and_retire_a_model_by_its_name_or_its_id(world, acme):
    staff = world.api(world.staff)
    made = ask(staff, "post", "models/", {"name": "org/chat", "tenants": ["acme"], **SMALL}, 201)
    assert (made["state"], made["context"], made["settings"]["tenants"]) == ("unloaded", 8192, ["acme"])
    assert (made["fit"]["options"][0]["gpus"], made["replicas"]) == (1, [])
    assert "KV cache" in " ".join(made["fit"]["arithmetic"])

    changed = ask(staff, "patch", "models/org/chat/", {"project": "acme/main", "output_cost": 2.5})
    assert (changed["tenant"], changed["output_cost"], changed["settings"]["tenants"]) == ("acme", 2.5, [])
    shared = ask(staff, "patch", f"models/{made['id']}/", {"project": None, "public": True})
    assert (shared["tenant"], shared["settings"]["public"]) == (None, True)

    for wrong, status, message in [
        ({"name": "org/chat", "url": URL}, 409, "already a model"),
        ({"name": "huge", "source": "org/huge", "config": LLAMA_405B}, 400, "fits no GPUs"),
        ({"name": "x", "url": URL, "tenants": ["nobody"]}, 404, "no tenant 'nobody'"),
        ({"name": "x", "url": URL, "concurency": 1}, 400, "Unknown field"),
        ({"name": "x", "url": URL, "queue": 10**30}, 400, "queue"),
    ]:
        assert message in ask(staff, "post", "models/", wrong, status)["error"]["message"]
    ask(staff, "delete", "models/org/chat/", status=204)
    assert listed(staff, "models/") == []


def test_a_tenant_sees_nothing_of_how_a_shared_model_is_served(world, acme):
    globex = world.customer("globex")
    both = [acme.tenant, globex.tenant]
    hidden = {"url": "http://hidden.invalid/v1", "url_model": "hidden", "url_secret": "HIDDEN"}
    create_model(world.staff, "outside", tenants=both, **hidden)
    create_model(world.staff, "folder", tenants=both, source="/hidden/weights", config=SMOLLM2)
    pinned = create_model(world.staff, "pinned", project=acme.project, **SMALL | {"source": "hidden/pin"})
    add_replica(pinned, acme.submit(), reason="hidden")
    Endpoint.objects.update(failure="hidden")

    client = world.api(acme.owner)
    rows = ask(client, "get", "models/")["results"]
    assert [ask(client, "get", f"models/{row['name']}/") for row in rows] == rows
    assert [(row["settings"], row["replicas"]) for row in rows] == [(None, None)] * 3
    assert not [word for word in ("hidden", "globex") if word in json.dumps(rows).lower()]
    for name in ("outside", "pinned"):
        ask(client, "patch", f"models/{name}/", {"description": "Mine"}, 403)
        ask(client, "delete", f"models/{name}/", status=403)
    ask(client, "post", "models/", {"name": "new", **SMALL}, 403)
    ask(world.api(acme.admin), "post", "models/", {"name": "new", "project": "main", "url": URL}, 403)


def test_a_private_model_is_its_admins_to_manage_and_does_not_exist_for_other_tenants(world, acme):
    globex = world.customer("globex")
    admin, stranger, staff = map(world.api, (acme.admin, globex.admin, world.staff))

    def strangers_view(number):
        paths = ("models/", "models/tuned/", f"models/{number}/", "models/?tenant=acme")
        methods = (stranger.get, stranger.patch, stranger.delete)
        return [send(API + path).text.replace(str(number), "N") for path in paths for send in methods]

    before = strangers_view(10**9)
    made = ask(admin, "post", "models/", {"name": "tuned", "project": "main", **SMALL}, 201)
    assert strangers_view(made["id"]) == before

    model = Endpoint.objects.get(name="tuned")
    replica = add_replica(model, acme.submit(), state="ready")
    add_replica(model, acme.submit(), state="ended", ended_at=timezone.now())
    for actor in (acme.owner, acme.admin, acme.member, acme.viewer, acme.billing, world.staff):
        row = ask(world.api(actor), "get", "models/tuned/")
        replicas = row["replicas"] and [each["workload"] for each in row["replicas"]]
        expected = (True, [replica.pk]) if may_manage(actor, model) else (False, None)
        assert (bool(row["settings"]), replicas) == expected, actor

    theirs = ask(stranger, "post", "models/", {"name": "tuned", "project": "main", **SMALL}, 201)
    assert "Several tenants" in ask(staff, "get", "models/tuned/", status=400)["error"]["message"]
    assert ask(staff, "get", "models/tuned/?tenant=globex")["id"] == theirs["id"]
    shared = create_model(world.staff, "tuned", url=URL)
    assert listed(admin, "models/", "id") == listed(staff, "models/?tenant=acme", "id") == [made["id"]]
    ask(admin, "delete", "models/tuned/", status=204)
    assert listed(admin, "models/", "id") == [shared.pk]


def test_a_service_is_its_projects_alone_and_never_returns_its_variables_values(world, acme, settings):
    settings.GATEWAY_URL = "http://gateway.example/v1"
    other = create_project(world.staff, acme.tenant, "other", "Other")
    set_role(world.staff, other, acme.admin.user.email, "admin")
    admin, member = world.api(acme.admin), world.api(acme.member)
    fields = {"name": "agent", "command": ["python", "my agent.py"], "environment": {"PASSWORD": "hunter2"}}
    ask(member, "post", "services/", fields | {"project": "main"}, 403)
    made, elsewhere = (
        ask(admin, "post", "services/", fields | {"project": p}, 201) for p in ("main", "other")
    )
    assert made["url"] == "http://gateway.example/services/main/agent/"
    assert (made["settings"]["command"], made["settings"]["environment"]) == (
        "python 'my agent.py'",
        ["PASSWORD"],
    )

    assert ask(member, "get", "services/")["results"] == [made | {"settings": None, "replicas": None}]
    ask(member, "get", f"services/{elsewhere['id']}/", status=404)
    ask(member, "delete", "services/agent/", status=403)
    ask(admin, "get", f"models/{made['id']}/", status=404)
    assert "Several projects" in ask(admin, "get", "services/agent/", status=400)["error"]["message"]
    changed = ask(admin, "patch", "services/agent/?project=main", {"gpus": 1})
    assert changed["settings"] == made["settings"] | {"gpus": 1}
    assert "hunter2" not in json.dumps([changed, ask(world.api(world.staff), "get", "services/")])
    ask(admin, "delete", "services/agent/?project=acme/other", status=204)
    assert listed(admin, "services/", "id") == [made["id"]]


def test_a_key_is_shown_once_and_can_be_revoked(world, acme):
    member = world.api(acme.member)
    made = ask(member, "post", "keys/", {"project": "main", "name": "CI", "tokens_per_minute": 900}, 201)
    secret, path = made.pop("key"), f"keys/{made['id']}/"
    assert secret.startswith(made["hint"])
    assert made.pop("gateway_url").endswith("/v1")
    assert (
        ask(member, "get", "keys/?state=active&project=main")["results"]
        == [ask(member, "get", path)]
        == [made]
    )
    ask(world.api(acme.viewer), "delete", path, status=404)
    ask(member, "delete", path, status=204)
    assert [listed(member, f"keys/?state={state}") for state in ("active", "expired", "revoked")] == [
        [],
        [],
        ["CI"],
    ]


def test_members_read_budgets_and_staff_change_them(world, acme):
    world.customer("globex")
    staff, viewer, owner = map(world.api, (world.staff, acme.viewer, acme.owner))
    override = {"per": "day", "units": 500, "reason": "A launch"}
    ask(owner, "patch", "budgets/main/", {"day": 1}, 403)
    ask(owner, "post", "budgets/main/override/", override, 403)
    ask(staff, "patch", "budgets/main/?tenant=acme", {"week": 7, "day": -1}, 400)
    ask(staff, "patch", "budgets/main/?tenant=acme", {"day": 100})
    book_call(create_key(acme.member, acme.project)[0], create_model(world.staff, "open", url=URL))
    ask(staff, "patch", "budgets/main/?tenant=acme", {"day": 40})
    budget = ask(staff, "post", "budgets/main/override/?tenant=acme", override)

    assert ask(viewer, "get", "budgets/")["results"] == [budget]
    figures = [
        [budget[per][name] for name in ("cap", "spent", "left", "budget", "next")] for per in ("day", "week")
    ]
    assert figures == [[500, 15, 485, 100, 40], [None, 15, None, None, None]]
    assert budget["day"]["override"].items() >= {"granted_by": str(world.staff), "reason": "A launch"}.items()


def test_calls_are_filtered_and_paged_and_reach_the_usage_export(world, acme):
    globex, now = world.customer("globex"), timezone.now()
    chat, embed = (create_model(world.staff, name, url=URL) for name in ("chat", "embed"))
    key, second, theirs = (create_key(c.member, c.project)[0] for c in (acme, acme, globex))
    old = book_call(key, chat, at=now - timedelta(days=3))
    cut = book_call(second, embed, 7, 0, at=now - timedelta(seconds=9), outcome="abandoned", estimated=True)
    foreign = book_call(theirs, chat)
    viewer, staff = world.api(acme.viewer), world.api(world.staff)
    yesterday = (now - timedelta(days=1)).date()
    for query, expected in {
        "": [cut, old],
        "model=chat": [old],
        f"key={second.pk}": [cut],
        f"key={theirs.pk}": [],
        "outcome=abandoned&estimated=true&project=main": [cut],
        f"from={yesterday}": [cut],
        f"to={yesterday}": [old],
    }.items():
        assert listed(viewer, f"calls/?{query}", "id") == expected, query
    assert listed(staff, "calls/?tenant=globex", "id") == [foreign]
    assert listed(world.api(acme.billing), "calls/", "id") == []
    page = ask(staff, "get", "calls/?limit=2")
    assert [row["id"] for row in page["results"] + staff.get(page["next"]).json()["results"]] == [
        foreign,
        cut,
        old,
    ]
    assert (
        ask(viewer, "get", f"calls/{cut}/").items()
        >= {"model": "embed", "units": 7, "key": second.pk}.items()
    )

    period = f"usage/?from={yesterday}&to=2090-01-01"
    (row,) = json.loads(body(viewer.get(API + period)))
    (line,) = csv.DictReader(body(viewer.get(f"{API}{period}&format=csv")).splitlines())
    assert (row["model"], row["estimated"], line["model"], line["estimated"]) == (
        "embed",
        True,
        "embed",
        "true",
    )
    assert row.keys() == UsageSerializer().fields.keys()


def test_lists_keep_their_query_count_as_they_grow(world, acme):
    clients = [world.api(actor) for actor in (acme.admin, world.staff)]

    def grow(number):
        project = create_project(world.staff, acme.tenant, f"p{number}", "More")
        set_role(world.staff, project, acme.admin.user.email, "admin")
        create_model(world.staff, f"shared{number}", tenants=[acme.tenant], **SMALL)
        model = create_model(acme.admin, f"own{number}", project=project, **SMALL)
        for endpoint in (model, create_service(acme.admin, project, "agent", command="true")):
            add_replica(endpoint, acme.submit(acme.admin, project))
        book_call(create_key(acme.admin, project)[0], model)
        override_budget(world.staff, project, "day", 9, "More")

    def count(client, path):
        with CaptureQueriesContext(connection) as queries:
            assert ask(client, "get", f"{path}/")["results"]
        return len([query for query in queries if query["sql"].startswith("SELECT")])

    def counts():
        paths = ("models", "services", "keys", "budgets", "calls")
        return [count(client, path) for client in clients for path in paths]

    grow(0)
    few = counts()
    for number in range(1, 4):
        grow(number)
    assert counts() == few
