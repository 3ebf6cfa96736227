"""The pages of models, services, keys, budgets and token usage."""

import json
import re
import shlex
from datetime import timedelta
from decimal import Decimal
from html import unescape

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from inference.actions.budgets import override_budget, set_budget
from inference.actions.endpoints import create_model, update_model
from inference.actions.keys import create_key, key_for_workload
from inference.actions.services import create_service
from inference.models import Endpoint, Key
from portal.live import consumers
from portal.templatetags.figures import short
from scheduling.models import Workload
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tests.support import configs
from tests.support.calls import add_replica, book_call
from tests.support.pages import body, record_usage, signed_in, socket, words

pytestmark = pytest.mark.usefixtures("unscoped")
SMALL = {"source": "org/small", "config": configs.SMOLLM2}
SCALING = {"serving": "on-demand", "max_replicas": 1, "concurrency": 4, "idle_seconds": 300}
SCALING |= {"start_seconds": 900, "min_replicas": 1, "project": "main"}
MODEL = SCALING | {"name": "ours", "source": "org/ours", "task": "generate"}
SERVICE = SCALING | {"name": "agent", "command": "serve --port $PORT", "serving": "always-on", "gpus": 0}
MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def acme(world):
    return world.customer("acme")


def show(endpoint, **columns):
    Endpoint.unscoped.filter(pk=endpoint.pk).update(**columns)


def code(response, language):
    html = re.search(rf'<pre id="code-{language}"[^>]*>(.*?)</pre>', body(response), re.S)[1]
    return unescape(re.sub("<[^>]*>", "", html))


def test_the_catalogue_shows_what_a_tenant_may_use_and_nothing_of_how_staff_run_it(acme, world):
    client, other = signed_in(acme.owner), world.customer("rival")
    assert "No models yet" in words(client.get("/models/"))
    both = [acme.tenant, other.tenant]
    listed = create_model(world.staff, "listed", url="http://127.0.0.1:9/hidden", tenants=both, output_cost=3)
    folder = create_model(world.staff, "public", source="/hidden/weights", config=configs.SMOLLM2)
    pinned = create_model(world.staff, "pinned", project=acme.project, **SMALL | {"source": "hidden/repo"})
    replica = add_replica(pinned, acme.submit())
    show(folder, state="loading", reason="Fetching weights: 40% of 269 MB")
    show(pinned, state="failing", reason="It ran out of memory.", failure="hidden")
    theirs = [
        create_model(world.staff, "unlisted", tenants=[other.tenant], **SMALL),
        create_model(other.admin, "theirs", project=other.project, **SMALL),
    ]

    page = words(client.get("/models/"))
    assert "listed Ready Chat Always on Shared It runs outside the clusters, and is never unloaded." in page
    assert "Input token 1 unit Output token 3 units" in page
    assert "public Loading Chat On demand Shared Fetching weights: 40% of 269 MB Context 8,192" in page
    assert "pinned Failing Chat On demand Dedicated It ran out of memory." in page
    assert "KV cache: 30 layers" in words(client.get(f"/models/{folder.pk}/"))
    for url in (
        "/models/",
        "/keys/",
        "/playground/",
        *(f"/models/{m.pk}/" for m in (listed, folder, pinned)),
    ):
        for headers in ({}, {"HX-Request": "true"}):
            seen = body(client.get(url, headers=headers)).lower()
            assert not re.search(f"hidden/|/hidden|rival|unlisted|theirs|{replica.pk}", seen), url
    for model in theirs:
        assert client.get(f"/models/{model.pk}/").status_code == 404
    for model in (listed, pinned):
        assert client.get(f"/models/{model.pk}/edit/").status_code == 403
        assert client.post(f"/models/{model.pk}/retire/").status_code == 403


def test_a_change_to_a_shared_model_reaches_an_open_catalogue(committed, world, monkeypatch):
    monkeypatch.setattr(consumers, "HEARTBEAT_SECONDS", 3600)
    monkeypatch.setattr(consumers, "PAUSE_SECONDS", 0)
    acme, model = world.customer("acme"), create_model(world.staff, "chat", url="http://127.0.0.1:9/v1")
    with socket("/live/models/", signed_in(acme.viewer)) as opened:
        while opened.update() and opened.has_news():
            pass
        update_model(world.staff, model, description="New")
        assert opened.update() == {"refresh": True}


def test_the_code_to_copy_names_the_model_and_suits_its_task(acme, world, settings):
    settings.GATEWAY_URL = "https://api.example/it's/v1"
    chat = create_model(world.staff, "org/chat:q4", **SMALL)
    embed = create_model(world.staff, "embed", task="embed", **SMALL)
    for model, path, call in (
        (chat, "chat/completions", "chat.completions"),
        (embed, "embeddings", "embeddings"),
    ):
        page = signed_in(acme.viewer).get(f"/models/{model.pk}/")
        compile(code(page, "python"), "snippet", "exec")
        assert f'client.{call}.create(\n    model="{model.name}",' in code(page, "python")
        assert f'client.{call}.create({{\n  model: "{model.name}",' in code(page, "javascript")
        curl = shlex.split(code(page, "curl").replace("\\\n", ""))
        assert curl[:2] == ["curl", f"{settings.GATEWAY_URL}/{path}"]
        assert json.loads(curl[-1])["model"] == model.name


def test_an_admin_adds_edits_and_retires_a_private_model_and_a_refusal_keeps_what_was_typed(acme):
    admin, member = signed_in(acme.admin), signed_in(acme.member)
    typed = MODEL | {"config": json.dumps(configs.SMOLLM2), "arguments": "--seed '1 2'"}
    refused = admin.post("/models/new/", typed | {"config": json.dumps(configs.LLAMA_405B)})
    assert refused.status_code == 400
    assert re.search("ours fits no GPUs .* KV cache: 126 layers .* 8 x h100 is too small", words(refused))
    assert 'value="org/ours"' in body(refused)
    assert "--seed '1 2'" in words(refused)
    for field, bad in (("arguments", "'open"), ("arguments", "--port 1"), ("config", "{"), ("name", "a b")):
        assert list(admin.post("/models/new/", typed | {field: bad}).context["form"].errors) == [field]
    assert member.post("/models/new/", typed).status_code == 403

    url = admin.post("/models/new/", typed).url
    model = Endpoint.objects.get()
    assert (model.private, model.min_replicas, model.arguments) == (True, 0, ["--seed", "1 2"])
    replica = add_replica(model, acme.submit(), reason="Starting the engine")
    assert f"/workloads/{replica.pk}/" in body(admin.get(url))
    assert "org/ours" in words(admin.get(url))
    assert not re.search(f"org/ours|{replica.pk}|Retire", body(member.get(url)))
    assert member.post(f"{url}edit/", typed).status_code == member.post(f"{url}retire/").status_code == 403

    form = admin.get(f"{url}edit/").context["form"]
    shown = {field.name: field.value() or "" for field in form}
    assert "Nothing was changed" in words(admin.post(f"{url}edit/", shown, follow=True))
    admin.post(f"{url}edit/", shown | {"serving": "always-on", "min_replicas": 2, "context": 512})
    model.refresh_from_db()
    assert (model.min_replicas, model.max_replicas, model.context) == (2, 2, 512)
    assert "No models yet" in words(admin.post(f"{url}retire/", follow=True))
    assert admin.get(url).status_code == 404


def test_a_service_is_its_projects_alone_and_its_variables_are_never_shown(acme, world):
    admin, viewer = signed_in(acme.admin), signed_in(acme.viewer)
    assert signed_in(acme.member).post("/hosted-services/new/", SERVICE).status_code == 403
    refused = admin.post("/hosted-services/new/", SERVICE | {"environment": "PORT=1"})
    assert "Moorage sets PORT" in words(refused)
    url = admin.post("/hosted-services/new/", SERVICE | {"environment": "DB=hunter2"}).url
    service = Endpoint.objects.get()
    replica = add_replica(service, acme.submit())
    page = body(viewer.get(url))
    assert "http://localhost/services/main/agent/" in page
    assert f"/workloads/{replica.pk}/" in page
    assert "serve --port" not in page
    assert "hunter2" not in body(admin.get(url)) + body(admin.get(f"{url}edit/"))
    assert admin.get(f"/models/{service.pk}/").status_code == 404
    outsider = signed_in(acme.billing)
    assert outsider.get(url).status_code == 404
    assert "No services yet" in words(outsider.get("/hosted-services/"))

    for typed, environment in (({"cpus": 2}, {"DB": "hunter2"}), ({"no_environment": "on"}, None)):
        assert admin.post(f"{url}edit/", SERVICE | typed).status_code == 302
        service.refresh_from_db()
        assert (service.job.get("environment"), service.job.get("cpus")) == (environment, typed.get("cpus"))
    assert viewer.post(f"{url}retire/").status_code == 403
    assert "No services yet" in words(admin.post(f"{url}retire/", follow=True))


def test_an_uploaded_file_of_prompts_becomes_an_evaluation(acme, world):
    create_model(world.staff, "chat", **SMALL)

    def upload(actor, data):
        file = {"prompts": SimpleUploadedFile("prompts.jsonl", data)} if data else {}
        return signed_in(actor).post(
            "/models/evaluate/", {"model": "chat", "project": "main", "concurrency": 2} | file
        )

    assert "Choose a file" in words(upload(acme.member, b""))
    assert "Line 2: this is not JSON" in words(upload(acme.member, b'{"prompt": "Hi"}\n{'))
    assert upload(acme.viewer, b'{"prompt": "Hi"}').status_code == 403
    answer = upload(acme.member, b'{"prompt": "Hi"}')
    assert answer.url == f"/workloads/{Workload.objects.get(kind='evaluation').pk}/"


def test_a_key_is_shown_once_in_code_that_runs_and_is_revoked_only_by_those_who_see_it(acme, world):
    for name in ("chat", "other"):
        create_model(world.staff, name, **SMALL)
    member = signed_in(acme.member)
    typed = {"name": "ci", "project": "main", "days": 7, "only_models": ["other"], "tokens_per_minute": 900}
    assert "A key lasts from 1 to" in words(member.post("/keys/", typed | {"days": 0}))
    assert signed_in(acme.viewer).post("/keys/", typed).status_code == 403
    made = member.post("/keys/", typed)
    secret, key = re.search('id="secret">(.*?)<', body(made))[1], Key.objects.get()
    assert "no-store" in made["Cache-Control"]
    assert f'api_key="{secret}"' in code(made, "python")
    assert 'model="other"' in code(made, "python")
    later = member.get("/keys/")
    assert secret not in f"{body(later)} {dict(member.session)} {member.cookies}"
    assert f"ci {key.hint}… · Main other 900 tokens a minute" in words(later)

    assert key.hint not in body(signed_in(acme.viewer).get("/keys/"))
    assert signed_in(acme.viewer).post(f"/keys/{key.pk}/revoke/").status_code == 404
    assert "Revoked" in words(signed_in(acme.admin).post(f"/keys/{key.pk}/revoke/", follow=True))


def test_gauges_show_each_window_with_its_override_and_its_next_cap(acme, world):
    client, model = signed_in(acme.member), create_model(world.staff, "chat", **SMALL)
    assert "No cap, and nothing spent this week" in words(client.get("/budgets/"))
    set_budget(world.staff, acme.project, "day", 1000)
    book_call(create_key(acme.member, acme.project)[0], model, 800, 50)
    set_budget(world.staff, acme.project, "day", 5000)
    for url in ("/budgets/", "/projects/main/"):
        page = words(client.get(url))
        assert "Today At 85% 850 of 1,000 units spent 150 left. Resets" in page
        assert "Next day's cap 5,000 This week 850 units spent No cap." in page
    assert "Main has spent 85% of its budget for the day" in words(client.get("/models/"))
    override_budget(world.staff, acme.project, "week", 0, "A leaked key")
    page = words(client.get("/budgets/"))
    assert "This week Used up 850 of 0 units spent Requests are refused" in page
    assert "Next week's cap None Override A leaked key staff@operator.example" in page
    assert "Main has spent all of its budget for the week" in words(client.get("/keys/"))
    assert "No budgets to show" in words(signed_in(acme.billing).get("/budgets/"))


def test_tokens_are_summed_by_model_for_visible_projects_and_stay_out_of_the_runs(acme, world):
    chat, embed = (create_model(world.staff, name, **SMALL) for name in ("chat", "embed"))
    apart, other = create_project(acme.owner, acme.tenant, "apart", "Apart"), world.customer("other")
    workload = acme.submit()
    key = key_for_workload(workload, "evaluation")
    book_call(key, chat, 100, 20)
    book_call(key, chat, 30, 4, outcome="abandoned", estimated=True)
    book_call(key, chat, 9999, 0, at=timezone.now() - timedelta(days=40), estimated=True)
    book_call(create_key(acme.owner, apart)[0], embed, 5000, 0, estimated=True)
    book_call(create_key(other.member, other.project)[0], chat, 70_000, 0)

    member = signed_in(acme.member)
    page = words(member.get("/usage/"))
    assert "Input tokens 130 Output tokens 24 Requests 2 Units 154" in page
    assert "chat 34 estimated 2 130 24 154 By project main 2 130 24 154" in page
    assert not re.search("embed|apart|Runs|No usage", page)
    assert "Input tokens 5,130" in words(signed_in(acme.billing).get("/usage/"))
    assert "154 tokens, in 2 requests chat 154" in words(member.get("/"))
    assert "Input tokens 130 " in words(signed_in(acme.owner).get(f"/models/{chat.pk}/"))
    assert "Requests to models 3 Input tokens 10,129" in words(member.get(f"/workloads/{workload.pk}/"))
    record_usage(acme.project, 3600)
    assert "CPU-hours 0 Runs 1 " in words(member.get("/usage/"))


def test_no_page_reads_the_ledgers_rows_for_each_request(acme, world):
    client, workload = signed_in(acme.owner), acme.submit()
    book_call(key_for_workload(workload, "service"), create_model(world.staff, "chat", **SMALL))
    record_usage(acme.project, 60, workload=workload.pk)
    with connection.cursor() as cursor:
        cursor.execute(
            """INSERT INTO tenants_usagerow
            SELECT (jsonb_populate_record(r, jsonb_build_object('id', -n, 'key', n, 'source', n))).*
            FROM tenants_usagerow r, generate_series(1, 3000) n WHERE meter = 'input_tokens';
            ANALYZE tenants_usagerow"""
        )
        with CaptureQueriesContext(connection) as queries:
            for url in ("/", "/usage/", f"/workloads/{workload.pk}/"):
                client.get(url)
        reads = [query["sql"] for query in queries if "tenants_usagerow" in query["sql"]]
        assert reads
        for sql in reads:
            cursor.execute(f"EXPLAIN ANALYZE {sql[sql.index('SELECT') :]}")
            plan = "\n".join(line for (line,) in cursor.fetchall())
            assert not re.search(r"Filter: \d{4}|actual .* rows=\d{4}", plan), plan


def test_what_people_wrote_is_escaped_and_queries_do_not_grow_with_the_rows(acme, world):
    set_role(world.staff, acme.project, acme.owner.user.email, "admin")
    owner, client = acme.owner, signed_in(acme.owner)
    model = create_model(owner, "first", project=acme.project, description=MARKUP, **SMALL)
    service = create_service(owner, acme.project, "first", command=f"echo '{MARKUP}'", description=MARKUP)
    urls = ["/models/", "/hosted-services/", "/keys/", "/budgets/", "/playground/", "/usage/", "/"]
    urls += ["/models/new/", "/models/evaluate/", "/hosted-services/new/", "/projects/main/"]
    urls += [
        f"{url}{tail}"
        for url in (f"/models/{model.pk}/", f"/hosted-services/{service.pk}/")
        for tail in ("", "edit/")
    ]

    def grow(numbers):
        for n in numbers:
            project = create_project(owner, acme.tenant, f"p{n}", MARKUP)
            added = create_model(owner, f"m{n}", project=acme.project, description=MARKUP, **SMALL)
            create_service(owner, acme.project, f"s{n}", command="true")
            override_budget(world.staff, project, "day", 10, MARKUP)
            book_call(create_key(owner, project, name=MARKUP, only_models=[added.name])[0], added)
            for endpoint in (model, service):
                add_replica(endpoint, acme.submit(), reason=MARKUP)
        Endpoint.objects.update(state="failing", reason=MARKUP)

    def counts():
        found = {}
        for url in urls:
            with CaptureQueriesContext(connection) as queries:
                response = client.get(url)
            assert response.status_code == 200, url
            assert MARKUP not in body(response), url
            found[url] = len(queries)
        return found

    grow([0])
    counts()  # fills Django's cache of content types
    few = counts()
    grow(range(1, 4))
    assert counts() == few


def test_large_counts_are_shortened_and_never_rounded_up():
    counts = (0, Decimal("0.25"), 9999, 10_000, 999_999, 1_259_000, 10**9, 10**16)
    assert list(map(short, counts)) == ["0", "0.25", "9,999", "10k", "999k", "1.25M", "1B", "10,000T"]
