import json
import socket
import time
from contextlib import closing

import httpx
import openai
import pytest

from inference.gateway import answering, calls, protocol, room
from tests.support.waiting import until

HELLO = [{"role": "user", "content": "Hello"}]


def client(front, key):
    return openai.OpenAI(base_url=front.url, api_key=key, max_retries=0)


def raw(front, key, *headers):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(front.url).port), 20)
    lines = (
        "POST /v1/chat/completions HTTP/1.1",
        "host: x",
        f"authorization: Bearer {key}",
        *headers,
        "",
        "",
    )
    connection.sendall("\r\n".join(lines).encode())
    return closing(connection)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_openai_client_uses_every_route_and_each_is_metered_as_the_engine_says(front):
    engine, key = front.engine(), front.key()
    model = front.model(engine, input_cost=500, output_cost=3000)
    api, name = client(front, key), model.name

    assert api.models.retrieve(name).id in [each.id for each in api.models.list()]
    assert api.chat.completions.create(model=name, messages=HELLO).choices[0].message.content == "hi hi hi "
    chunks = api.chat.completions.create(model=name, messages=HELLO, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "hi hi hi "
    assert api.completions.create(model=name, prompt="Hello").usage.completion_tokens == 3
    assert "".join(c.choices[0].text for c in api.completions.create(model=name, prompt="x", stream=True))
    assert api.responses.create(model=name, input="Hello").usage.output_tokens == 3
    assert list(api.responses.create(model=name, input="Hello", stream=True))[-1].type == "response.completed"
    assert api.embeddings.create(model=name, input=["a"]).data[0].embedding == [0.5, 0.25]

    used = [
        (r.outcome, r.input_tokens, r.output_tokens, r.milliunits, r.estimated) for r in front.records(model)
    ]
    assert used == [*[("answered", 7, 3, 12_500, False)] * 6, ("answered", 7, 0, 3500, False)]
    assert engine.connections == 1


def test_tools_images_schemas_and_unknown_fields_reach_the_engine_but_the_key_does_not(front):
    engine, key = front.engine(), front.key()
    fields = {
        "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,ÿ"}}]}],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": {}}},
        "from_next_year": {"a": [1.5, None, "🛥"]},
    }
    answer = front.ask(key, model := front.model(engine, engine_name="their/name"), **fields)
    assert engine.requests == [{"model": "their/name", **fields}]
    assert "Bearer for-the-engine" in engine.heads[0]
    assert key not in engine.heads[0]
    assert answer.headers["x-request-id"] == front.record(model).id


@pytest.mark.parametrize("asked", [True, False])
def test_a_stream_cut_into_single_bytes_arrives_whole_with_usage_only_if_it_was_asked_for(front, asked):
    model, script = front.model(front.engine()), {"word": "é🛥", "packet": 1, "output": 1}
    chunks = list(
        client(front, front.key()).chat.completions.create(
            model=model.name,
            messages=HELLO,
            stream=True,
            stream_options={"include_usage": asked},
            extra_body={"script": script},
        )
    )
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "é🛥"
    assert [chunk.usage.total_tokens for chunk in chunks if not chunk.choices] == [8] * asked
    assert front.record(model)[-5:] == (7, 1, 8000, False, True)


def test_keys_that_are_missing_wrong_expired_or_of_a_closed_tenant_are_refused(front):
    model = front.model(engine := front.engine())
    for key in ("", "mk_wrong", front.key(expires=time.time() - 1)):
        with pytest.raises(openai.AuthenticationError) as refused:
            client(front, key or " x").chat.completions.create(model=model.name, messages=HELLO)
        assert refused.value.code == "invalid_api_key"
    assert front.http.get(f"{front.url}/models").status_code == 401
    closed = front.ask(front.key(closed="The tenant is suspended."), model)
    assert (closed.status_code, closed.json()["error"]["message"]) == (403, "The tenant is suspended.")
    assert engine.requests == []


def test_a_private_model_does_not_exist_for_other_tenants(front):
    ours, theirs, engine, own_engine = front.key(), front.key(), front.engine(), front.engine()
    tenant = front.keys[ours].account.tenant
    listed = front.model(engine, public=False, tenants=frozenset([tenant]))
    private = front.model(engine, public=False, owner=tenant)
    shared = front.model(engine)
    front.model(own_engine, name=shared.name, public=False, owner=tenant)
    narrow = front.key(like=ours, only_models=frozenset([listed.name]))

    def names(key):
        return {model.id for model in client(front, key).models.list()}

    assert names(ours) == {listed.name, private.name, shared.name}
    assert names(theirs) == {shared.name}
    assert names(narrow) == {listed.name}
    hidden = [front.ask(theirs, listed), front.ask(theirs, private), front.ask(narrow, private)]
    front.change(private, name="gone")
    missing = front.ask(theirs, private)
    assert {answer.status_code for answer in (*hidden, missing)} == {404}
    assert hidden[1].text == missing.text
    front.ask(ours, shared)
    assert (len(own_engine.requests), len(engine.requests)) == (1, 0)


@pytest.mark.parametrize(
    ("body", "param"),
    [
        (b"", None),
        (b'{"model": "m", "messages": [', None),
        (b'{"model": "\xff"}', None),
        (b"[]", None),
        (b"[" * 100_000, None),
        (b'{"model": "NAME", "messages": %b}' % (b"[" * 600 + b"]" * 600), None),
        (b'{"messages": [{}]}', "model"),
        (b'{"model": ["NAME"], "messages": [{}]}', "model"),
        (b'{"model": "NAME", "messages": "Hello"}', "messages"),
        (b'{"model": "NAME", "messages": [{}], "stream": "yes"}', "stream"),
        (b'{"model": "NAME", "messages": [{}], "stream": true, "stream_options": 3}', "stream_options"),
        (b'{"model": "NAME", "messages": [{}], "max_tokens": "9"}', "max_tokens"),
        (b'{"model": "NAME", "messages": [{}], "max_tokens": -5}', "max_tokens"),
        (b'{"model": "NAME", "messages": [{}], "max_tokens": 1e30}', "max_tokens"),
        (b'{"model": "NAME", "messages": [{}], "n": true}', "n"),
    ],
    ids=range(15),
)
def test_a_malformed_body_is_refused_with_the_field_at_fault(front, body, param):
    body, headers = (
        body.replace(b"NAME", front.model().name.encode()),
        {"authorization": f"Bearer {front.key()}"},
    )
    answer = front.http.post(f"{front.url}/chat/completions", content=body, headers=headers)
    assert answer.status_code == 400
    assert answer.json()["error"].keys() == {"message", "type", "param", "code"}
    assert (answer.json()["error"]["type"], answer.json()["error"]["param"]) == (
        "invalid_request_error",
        param,
    )


def test_wrong_routes_methods_and_operations_are_named(front):
    key, headers = (key := front.key()), {"authorization": f"Bearer {key}"}
    assert front.http.post(f"{front.url}/images", headers=headers).json()["error"]["code"] == "unknown_url"
    assert front.http.get(f"{front.url}/embeddings", headers=headers).headers["allow"] == "POST"
    assert front.ask(key, front.model(engine="llama.cpp"), n=2).json()["error"]["param"] == "n"
    assert "only makes embeddings" in front.ask(key, front.model(embeds=True)).text


def test_an_oversized_body_is_refused_whether_or_not_it_states_its_length(front):
    key = front.key()
    with raw(front, key, "content-length: 1000000000") as connection:
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")
    pieces, headers = (b" " * 1_000_000 for _ in range(21)), {"authorization": f"Bearer {key}"}
    answer = front.http.post(f"{front.url}/embeddings", content=pieces, headers=headers)
    assert (answer.status_code, answer.json()["error"]["code"]) == (413, "request_too_large")


def test_an_offer_of_http_2_is_declined_and_the_request_answered(front):
    request = front.request(front.key(), front.model(front.engine()))
    request.headers.update({"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""})
    assert front.http.send(request).status_code == 200


def test_a_head_that_never_ends_is_refused(front, monkeypatch):
    monkeypatch.setattr(protocol, "HEAD_SECONDS", 0.2)
    start = b"GET /v1/models HTTP/1.1\r\nx: "
    for sent, why in (
        (start, b"too slow"),
        (start + b"x" * 70_000, b"too long"),
        (b"?\n", b'"invalid_http"'),
    ):
        with socket.create_connection(("127.0.0.1", httpx.URL(front.url).port), 20) as connection:
            connection.sendall(sent)
            assert why in connection.recv(1000)
    with socket.create_connection(("127.0.0.1", httpx.URL(front.url).port), 20) as silent:
        assert silent.recv(1000) == b""


def test_a_tenants_large_requests_and_unread_answers_take_only_its_own_room(front, monkeypatch):
    monkeypatch.setattr(room, "MOST_FOR_A_TENANT", 1_000_000)
    model, key, large = front.model(engine := front.engine()), front.key(), "x" * 600_000
    waiting = front.later(key, model, user=large, script={"gate": True})
    until(lambda: engine.active, "the first", pause=0.02)
    assert front.ask(key, model, user=large).json()["error"]["code"] == "overloaded"
    assert front.ask(front.key(), model, user=large).status_code == 200
    engine.open()
    waiting.result()

    unread = front.http.send(front.request(key, model, script={"word": large, "output": 30}), stream=True)
    assert front.ask(key, model).status_code == 503
    assert len(json.loads(unread.read())["choices"][0]["text"]) == 30 * len(large)
    until(lambda: front.ask(key, model).status_code == 200, "its room to come back", pause=0.02)


def test_an_answer_that_is_too_large_is_not_asked_for_again(front, monkeypatch):
    monkeypatch.setattr(answering, "MOST_ANSWER_BYTES", 1_000_000)
    model = front.model(engine := front.engine("secret"))
    answer = front.ask(front.key(), model, script={"word": "x" * 1_000_000})
    assert (answer.json()["error"]["code"], len(engine.requests)) == ("answer_too_large", 1)
    assert front.record(model).input_tokens > 0


def test_a_shared_engine_keeps_tenants_caches_apart_and_fetches_nothing(front):
    engine, one, other = front.engine(), front.key(), front.key()
    vllm = front.model(engine, engine="vllm", fetches_media=False)
    for key in (one, front.key(like=one), other):
        front.ask(key, vllm, cache_salt="guess", priority=-9)
    salts = [body.pop("cache_salt") for body in engine.requests]
    assert (salts[0] == salts[1] != salts[2], engine.requests[0].keys()) == (True, {"model", "messages"})
    front.ask(one, front.model(engine, engine="llama.cpp"), cache_prompt=True)
    alone = front.model(engine, engine="llama.cpp", public=False, owner=front.keys[one].account.tenant)
    front.ask(one, alone, cache_prompt=True)
    assert [body["cache_prompt"] for body in engine.requests[3:]] == [False, True]

    def look_at(url):
        messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        return front.ask(one, vllm, messages=messages).status_code

    assert (look_at("data:image/png;base64,AA"), look_at("http://inside.invalid/a.png")) == (200, 400)


def test_a_body_that_trickles_for_ever_is_refused_and_its_connection_closed(front, monkeypatch):
    monkeypatch.setattr(calls, "BODY_SECONDS", 0.3)
    monkeypatch.setattr(calls, "LINGER_SECONDS", 0.1)
    key = front.key()
    front.ask(key, front.model(front.engine()))
    with raw(front, key, "content-length: 100000") as connection:
        connection.settimeout(0.05)
        heard = []

        def trickle():
            try:
                connection.send(b" ")
                heard.append(connection.recv(1000))
            except TimeoutError:
                return False
            except ConnectionError:
                return True
            return not heard[-1]

        until(trickle, "the connection to close", pause=0)
    assert heard[0].startswith(b"HTTP/1.1 408")
    assert b"too slowly" in b"".join(heard)


@pytest.mark.parametrize(
    ("status", "body", "told", "outcome"),
    [
        (
            400,
            {"error": {"code": 400, "message": "Too long", "type": "context"}},
            (400, "Too long"),
            "rejected",
        ),
        (422, {"object": "error", "message": "Bad tool"}, (422, "Bad tool"), "rejected"),
        (500, "Oops", (500, "The engine answered with status 500."), "unserved"),
        (401, {"error": "Bad key"}, (502, "The engine answered the gateway with status 401."), "unserved"),
    ],
)
def test_an_engines_error_gets_openais_shape_and_costs_nothing(front, status, body, told, outcome):
    model = front.model(front.engine())
    answer = front.ask(front.key(), model, stream=True, script={"status": status, "body": body})
    assert (answer.status_code, answer.json()["error"]["message"]) == told
    assert front.record(model)[-6:] == (outcome, 0, 0, 0, False, False)


def test_an_engine_that_speaks_http_1_0_with_windows_line_ends_is_understood(front):
    events = (
        {"choices": [{"delta": {"content": "a"}}]},
        {"usage": {"prompt_tokens": 2, "completion_tokens": 1}},
    )
    text = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events) + "data: [DONE]\r\n"
    script = {"raw": f"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{text}"}
    answer = front.ask(front.key(), model := front.model(front.engine()), stream=True, script=script)
    assert answer.text.split() == ["data:", *json.dumps(events[0]).split(), "data:", "[DONE]"]
    assert front.record(model)[-6:] == ("answered", 2, 1, 3000, False, True)


def test_a_service_is_reached_only_with_a_key_of_its_project(front):
    key, engine = front.key(), front.engine("secret")
    service = front.model(engine, name="agent", public=False, service_of=front.keys[key].account.project)

    def post(key, path="main/agent/run/a%20b?x=1"):
        headers = {"authorization": f"Bearer {key}", "cookie": "sessionid=1", "x-own": "kept"}
        return front.http.post(front.url.replace("/v1", f"/services/{path}"), json={"a": 1}, headers=headers)

    answer = post(key)
    assert (answer.status_code, engine.requests) == (200, [{"a": 1}])
    assert engine.heads[0].startswith("POST /run/a%20b?x=1 HTTP/1.1")
    assert "x-own: kept" in engine.heads[0]
    assert not any(word in engine.heads[0] for word in (key, "sessionid"))
    assert "set-cookie" not in answer.headers
    narrow = front.key(like=key, only_models=frozenset(["agent"]))
    refused = [
        post("wrong"),
        post(front.key()),
        post(narrow),
        post(key, "other/agent/"),
        front.ask(key, service),
    ]
    assert [each.status_code for each in refused] == [401, 404, 404, 404, 404]
    assert front.records(service) == []


def raw_stream(*documents):
    text = "".join(f"data: {json.dumps(document)}\n\n" for document in documents)
    return {"raw": f"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{text}"}


def test_a_stream_that_ends_with_its_usage_is_whole_even_without_done(front):
    model, key, usage = front.model(front.engine()), front.key(), {"prompt_tokens": 2, "completion_tokens": 1}
    text = {"choices": [{"delta": {"content": "a"}, "finish_reason": None}]}
    whole = front.ask(key, model, stream=True, script=raw_stream(text, {"choices": [], "usage": usage}))
    cut = front.ask(key, model, stream=True, script=raw_stream(text, text | {"usage": usage}))
    assert (whole.text.endswith("data: [DONE]\n\n"), "engine_stopped" in cut.text) == (True, True)


def test_an_answer_with_no_usage_is_estimated_from_its_text_alone(front):
    answer = {"id": "x" * 200, "choices": [{"message": {"role": "assistant", "content": "abcd" * 10}}]}
    front.ask(front.key(), model := front.model(front.engine()), script={"status": 200, "body": answer})
    assert (front.record(model).output_tokens, front.record(model).estimated) == (10, True)
