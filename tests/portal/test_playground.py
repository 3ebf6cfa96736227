"""The playground: its relay, and the page in Chromium before the real gateway."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection
from django_scopes import scopes_disabled
from playwright.sync_api import expect

from inference.actions.budgets import set_budget
from inference.actions.endpoints import create_model
from inference.actions.settling import announce
from inference.models import Endpoint, Key
from portal.pages.serving import relay
from tenants.actions.projects import create_project
from tests.support import configs, stack
from tests.support.browser import chromium
from tests.support.engine import event, running_engine
from tests.support.gateway import running_gateway
from tests.support.pages import body, signed_in, words
from tests.support.portal import running_portal, visit_as
from tests.support.waiting import until

ASKED = {"model": "chat", "project": "main", "turn": ["Hello"]}
WORD = "né\u2028🙂 "
TEXT = event({"choices": [{"delta": {"content": WORD}}]})


def relayed(data, status=200, step=1):
    async def pieces():
        for at in range(0, len(data), step):
            yield data[at : at + step]

    async def events():
        return [each async for each in relay.events_of(httpx.Response(status, content=pieces()))]

    return asyncio.run(events())


def events_in(response):
    return [json.loads(line[5:]) for line in body(response).split("\n") if line.startswith("data:")]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_events_survive_being_split_at_every_byte(ending):
    thought = event({"choices": [{"delta": {"reasoning_content": "Hm"}}], "usage": None})
    odd = b': a comment\n\ndata: [1]\n\ndata: {"choices": [null]}\n\ndata: {\n\n'
    last = event(
        {"choices": [{"finish_reason": "length"}], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}
    )
    assert relayed((thought + odd + TEXT + last + b"data:[DONE]\n\n").replace(b"\n", ending)) == [
        {"reasoning": "Hm"},
        {"text": WORD},
        {"finish": "length"},
        {"usage": {"input": 3, "output": 1}},
        {"done": True},
    ]


def test_an_answer_that_does_not_end_well_ends_in_an_error():
    died = event({"error": {"message": "The engine died."}})
    assert relayed(TEXT + died + TEXT) == [{"text": WORD}, {"error": "The engine died."}]
    assert relayed(TEXT + TEXT[:-9]) == [{"text": WORD}, {"error": relay.CUT_OFF}]
    assert relayed(b"x" * 2 * relay.LONGEST_LINE + b"\n" + TEXT, step=10**5) == [{"error": relay.CUT_OFF}]
    assert relayed(b'{"error": {"message": "Slow down."}}', 429) == [{"error": "Slow down."}]
    assert relayed(b"<h1>Bad gateway</h1>", 502) == [{"error": "The gateway answered 502."}]


def test_only_those_who_may_spend_a_budget_reach_the_gateway(world, unscoped, settings, caplog):
    settings.GATEWAY_URL = f"http://127.0.0.1:{stack.free_ports()}/v1"
    acme, other = world.customer("acme"), world.customer("other")
    assert "No model to talk to" in words(signed_in(acme.member).get("/playground/"))
    create_model(world.staff, "chat", url=settings.GATEWAY_URL)
    create_model(world.staff, "theirs", url=settings.GATEWAY_URL, project=other.project)
    assert "You can't call models yet" in words(signed_in(acme.viewer).get("/playground/"))

    def ask(actor, **fields):
        return signed_in(actor).post(
            "/playground/chat/", ASKED | fields, headers={"Accept": "application/json"}
        )

    assert ask(acme.viewer).status_code == 403
    assert ask(acme.billing).status_code == ask(acme.member, model="theirs").status_code == 404
    for bad in (
        {"turn": []},
        {"turn": [" "]},
        {"turn": ["a", "b"]},
        {"temperature": "nan"},
        {"max_tokens": 0},
    ):
        refused = ask(acme.member, **bad)
        assert (refused.status_code, list(refused.json())) == (400, ["error"])
    forged = signed_in(acme.member)
    forged.handler.enforce_csrf_checks = True
    assert forged.post("/playground/chat/", ASKED).status_code == 403
    assert not Key.objects.exists()
    assert events_in(ask(acme.member, turn=["a private thought"])) == [{"error": relay.UNREACHABLE}]
    assert "ConnectError" in caplog.text
    assert "private thought" not in caplog.text


def test_a_slow_answer_keeps_its_response_alive_and_holds_no_database_connection(
    committed, settings, monkeypatch
):
    monkeypatch.setattr(relay, "KEEP_ALIVE_SECONDS", 0.01)

    async def watch():
        stream = relay.relay("mk_any", {"stream": True, "stream_options": {"include_usage": True}})
        first = await anext(stream)
        held = await sync_to_async(lambda: connection.connection)()
        engine.open()
        return first, held, [piece async for piece in stream][-1]

    with running_engine() as engine:
        settings.GATEWAY_URL, engine.script = engine.url, {"gate": True}
        connection.ensure_connection()
        assert async_to_sync(watch)() == (b":\n\n", None, b'data: {"done":true}\n\n')


@pytest.fixture
def engine():
    with running_engine() as running:
        yield running


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")  # WhiteNoise's files
def test_a_conversation_streams_stops_and_shows_what_went_wrong(committed, world, engine, settings):
    acme = world.customer("acme")
    with scopes_disabled():
        create_model(world.staff, "chat", url=engine.url)
        cold = create_model(world.staff, "cold", source="org/small", config=configs.SMOLLM2)
        set_budget(world.staff, create_project(world.staff, acme.tenant, "broke", "Broke"), "day", 0)
    client = signed_in(acme.owner)

    def load():
        Endpoint.unscoped.filter(pk=cold.pk).update(state="loading", reason="Fetching weights: 40%")
        announce([cold])
        connection.close()

    def say(question, **script):
        engine.script = script
        page.get_by_label("Message").fill(question)
        page.keyboard.press("Enter")
        return page.locator(".exchange", has=page.get_by_text(question, exact=True))

    with running_gateway() as settings.GATEWAY_URL, running_portal() as port, chromium() as browser:
        visit = visit_as(browser, port, client)
        page = visit.open("/playground/")
        stop, send = (page.get_by_role("button", name=name) for name in ("Stop", "Send"))
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Temperature").fill("0")

        first = say("First", word="<b>é🙂</b>", output=2, packet=7)
        expect(first.locator("[data-figures]")).to_contain_text("7 tokens in, 2 out")
        expect(first.locator("[data-figures]")).to_contain_text("First token in")
        expect(first.locator("[data-text]")).to_have_text("<b>é🙂</b>" * 2)
        expect(page.locator("#budget")).to_contain_text("9 units")

        endless = say("Second", output=1000, pause=0.1)
        expect(endless.locator("[data-text]")).to_contain_text("hi hi")
        stop.click()
        expect(endless).to_contain_text("Stopped")
        until(lambda: engine.stopped, "the engine to be stopped")
        said = [(message["role"], message["content"]) for message in engine.requests[1]["messages"]]
        assert said[:2] == [("system", "Be brief."), ("user", "First")]
        assert said[2:] == [("assistant", "<b>é🙂</b>" * 2), ("user", "Second")]
        assert (engine.requests[1]["temperature"], engine.requests[1]["max_tokens"]) == (0, 1024)

        broken = say("Third", die_after=1, pause=0.05)
        expect(broken.get_by_role("alert")).to_be_visible()
        expect(broken.locator("[data-text]")).to_have_text("hi")

        page.get_by_role("button", name="New conversation").click()
        page.get_by_label("Model", exact=True).select_option("cold")
        waiting = say("Fourth")
        expect(waiting).to_contain_text("Loading the model.")
        with ThreadPoolExecutor() as thread:  # Django refuses queries where Playwright runs
            thread.submit(load).result()
        expect(waiting).to_contain_text("Loading the model. Fetching weights: 40%")
        page.keyboard.press("Escape")
        expect(page.get_by_label("Message")).to_have_value("Fourth")

        page.get_by_label("Model", exact=True).select_option("chat")
        page.get_by_label("Spend the budget of").select_option("broke")
        expect(page.locator("#budget")).to_contain_text("of 0 units")
        expect(send).to_be_visible()
        expect(say("Fifth").get_by_role("alert")).to_contain_text("token budget")
        assert visit.faults == []
