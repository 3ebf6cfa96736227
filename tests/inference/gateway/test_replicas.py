import asyncio
import socket
import time

import openai
import pytest

from inference.gateway import answering, calls, names
from inference.gateway.directory import Target
from inference.runner import proof
from tests.support.waiting import until

HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"output": 10**9, "pause": 0.005}


def on_the_wire(request):
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    return f"POST {request.url.path} HTTP/1.1\r\n{head}\r\n".encode() + request.content


def replicas(front, key, **fields):
    """Two, each known to be ready."""
    engines = [front.engine("one"), front.engine("two")]
    model = front.model(*engines, embeds=False, **fields)

    def both_answer():
        for each in [front.later(key, model, script={"pause": 0.01}) for _ in range(2)]:
            each.result()
        return all(engine.requests for engine in engines)

    until(both_answer, "both replicas", pause=0)
    for engine in engines:
        engine.requests.clear()
    return model, engines


def test_a_hundred_first_requests_wait_for_a_replica_and_ask_for_it_once(front):
    model, key, asked = front.model(), front.key(day=10**5), front.asked
    asking = [front.later(key, model) for _ in range(100)]
    front.waiting(model, 100)
    until(lambda: front.asked > asked, "the autoscaler to be woken")
    engine = front.engine("secret")
    engine.say(proof.STARTING)
    front.change(model, targets=(front.target(engine, 4),))
    until(lambda: engine.connections, "the watch")
    assert engine.requests == []
    engine.say(proof.READY)
    assert [each.result().status_code for each in asking] == [200] * 100
    assert (front.asked - asked, engine.most_active <= 4) == (1, True)


def test_a_request_that_its_budget_refuses_loads_nothing(front):
    assert front.ask(front.key(day=0), model := front.model()).status_code == 429
    front.ask(front.key(), other := front.model(front.engine()))
    until(lambda: front.redis.hexists(names.LAST_USED, other.id), "a report", pause=0.05)
    assert not front.redis.hexists(names.LAST_USED, model.id)


def test_waiting_ends_when_the_model_fails_to_start_or_takes_too_long(front):
    model, key = front.model(), front.key()
    waiting = front.later(key, model)
    front.waiting(model, 1)
    front.change(model, failing="It ran out of memory.")
    for answer in (waiting.result(), front.ask(key, model)):
        assert (answer.status_code, "ran out of memory" in answer.text) == (503, True)
    late = front.ask(key, slow := front.model(patience=0.2))
    assert (late.status_code, late.json()["error"]["code"]) == (503, "model_unavailable")
    assert front.record(slow).outcome == "unserved"


def test_a_full_queue_counts_as_unserved_while_no_replica_serves_and_a_stream_is_marked(front):
    model, key = front.model(queue=1), front.key()
    waiting = front.later(key, model)
    front.waiting(model, 1)
    assert front.ask(key, model).json()["error"]["code"] == "queue_full"
    assert front.record(model).outcome == "unserved"
    front.change(model, failing="It ran out of memory.")
    waiting.result()
    for stream in (True, False):
        front.ask(key, served := front.model(front.engine()), stream=stream)
        assert front.record(served).streamed is stream


def test_whatever_has_taken_over_a_replicas_port_gets_no_prompt(front):
    engine, key = front.engine("secret"), front.key()
    model = front.model(engine, patience=0.5)
    engine.secret = "another"
    assert front.ask(key, model).status_code == 503
    assert (engine.connections > 0, engine.requests) == (True, [])


def test_a_conversation_stays_on_its_replica_and_new_ones_go_to_the_least_loaded(front):
    model, engines = replicas(front, key := front.key())
    busy = front.later(key, model, script={"gate": True})
    home, other = until(
        lambda: any(e.requests for e in engines) and sorted(engines, key=lambda e: not e.requests), "it"
    )
    front.ask(key, model, messages=[{"role": "user", "content": "Something else"}])
    assert (len(home.requests), len(other.requests)) == (1, 1)
    front.ask(key, model, messages=[*HELLO, {"role": "assistant", "content": "hi"}, *HELLO])
    assert (len(home.requests), len(other.requests)) == (2, 1)
    home.open()
    busy.result()


def test_a_draining_replica_finishes_its_streams_and_no_request_fails(front):
    model, (leaving, staying) = replicas(front, key := front.key(), concurrency=8)
    asking = [front.later(key, model, stream=True, script={"output": 10, "pause": 0.01}) for _ in range(60)]
    until(lambda: leaving.active, "load", pause=0.005)
    leaving.say(proof.DRAINING)
    assert {each.result().text.endswith("data: [DONE]\n\n") for each in asking} == {True}
    assert len(leaving.requests) < len(staying.requests)
    until(lambda: len(leaving._writers) == 1, "all but the watch to close", pause=0.02)


@pytest.mark.parametrize("fault", [{"raw": ""}, {"status": 503}, {"raw": "nonsense\r\n\r\n"}], ids=str)
def test_before_the_first_byte_another_replica_is_tried_and_the_request_is_charged_once(front, fault):
    model, (failing, sound) = replicas(front, key := front.key())
    before, failing.script = len(front.records(model)), fault
    answer = front.ask(key, model, stream=True)
    assert answer.text.endswith("data: [DONE]\n\n")
    assert (bool(failing.requests), len(sound.requests)) == (True, 1)
    charged = [record[-6:] for record in front.records(model)[before:]]
    assert charged == [("answered", 7, 3, 10_000, False, True)]


@pytest.mark.parametrize("route", ["chat", "responses"])
def test_an_engine_that_dies_in_mid_stream_gives_an_error_event_and_no_second_try(front, route):
    model, engines = replicas(front, key := front.key())
    api, script = openai.OpenAI(base_url=front.url, api_key=key), {"output": 9, "die_after": 4, "pause": 0.01}
    common = {"model": model.name, "stream": True, "extra_body": {"script": script}}
    stream = (
        api.chat.completions.create(messages=HELLO, **common)
        if route == "chat"
        else api.responses.create(input="Hello", **common)
    )
    with pytest.raises(openai.APIError, match="stopped before its answer was complete"):
        list(stream)
    assert sum(len(engine.requests) for engine in engines) == 1
    record = front.records(model)[-1]
    assert (record.outcome, record.output_tokens, record.estimated) == ("broken", 4, True)


def test_an_engine_that_is_down_is_a_quick_502(front):
    model = front.model(engine := front.engine())
    engine.die()
    assert front.ask(front.key(), model).json()["error"]["code"] == "engine_unreachable"


def test_a_client_that_leaves_stops_the_engine_and_pays_for_what_was_produced(front):
    model = front.model(engine := front.engine())
    stream = front.stream(front.key(), model, script=ENDLESS)
    lines = stream.iter_lines()
    assert len([next(lines) for _ in range(42)]) == 42
    stream.close()
    until(lambda: engine.stopped, "the engine to stop", pause=0.02)
    record = front.record(model)
    assert (record.outcome, record.estimated, record.input_tokens > 0) == ("abandoned", True, True)
    assert 20 <= record.output_tokens <= engine.output


def test_clients_that_leave_at_any_moment_leave_no_hold_or_place_behind(front):
    model, key = front.model(engine := front.engine(), concurrency=3), front.key(day=10**7)

    async def leave_after(seconds, stream):
        request = front.request(key, model, stream=stream, script=ENDLESS)
        _, writer = await asyncio.open_connection("127.0.0.1", request.url.port)
        writer.write(on_the_wire(request))
        await asyncio.sleep(seconds)
        writer.close()

    async def crowd():
        await asyncio.gather(*(leave_after(n * 0.005, n % 2 == 0) for n in range(60)))

    front.threads.submit(asyncio.run, crowd()).result()
    until(lambda: not engine.active and not front.redis.exists(names.HELD, names.LOAD), "all to end")
    front.waiting(model, 0)
    assert front.ask(key, model).status_code == 200


def test_a_reader_that_stalls_holds_the_engine_back_and_is_then_cut_off(front, monkeypatch):
    monkeypatch.setattr(calls, "READER_SECONDS", 1)
    model, word = front.model(engine := front.engine()), "x" * 10_000
    request = front.request(front.key(), model, stream=True, script={"output": 10**9, "word": word})
    with socket.create_connection(("127.0.0.1", request.url.port)) as connection:
        connection.sendall(on_the_wire(request))
        until(lambda: engine.stopped, "the engine to be stopped")
        time.sleep(0.05)
    assert engine.output * 2 * len(word) < 50_000_000  # what the kernel's buffers take
    assert front.record(model).outcome == "abandoned"


def test_a_stream_that_is_read_a_little_at_a_time_does_not_keep_its_slot(front, monkeypatch):
    monkeypatch.setattr(answering, "READER_SECONDS", 0.2)
    model = front.model(engine := front.engine())
    stream = front.stream(front.key(), model, script={"output": 10**9, "word": "x" * 10_000})
    last = b""
    for piece in stream.iter_bytes():
        last = last[-200:] + piece
        time.sleep(0 if engine.stopped else 0.01)
    assert b"reader_too_slow" in last
    assert front.record(model).outcome == "abandoned"


def test_a_gateway_that_stops_says_so_and_charges_only_for_what_it_passed_on(front):
    model, key = front.model(engine := front.engine()), front.key()
    with front.gateway() as url:
        asking = [front.later(key, model, url=url, stream=stream, script=ENDLESS) for stream in (False, True)]
        until(lambda: engine.active == 2, "both", pause=0.02)
    whole, streamed = (each.result() for each in asking)
    assert (whole.status_code, streamed.text.endswith('"restarting"}}\n\n')) == (503, True)
    assert {(r.outcome, r.output_tokens > 0) for r in front.records(model)} == {
        ("unserved", False),
        ("broken", True),
    }


def test_a_host_name_that_is_none_fails_only_its_own_model(front):
    broken = front.model(targets=(Target(id="typo", host="gpu1..invalid", port=80, concurrency=1),))
    sound, key = front.model(front.engine()), front.key()
    assert (front.ask(key, sound).status_code, front.ask(key, broken).status_code) == (200, 502)


def test_a_client_that_leaves_an_answer_that_is_not_streamed_pays_for_the_time(front):
    model, key = front.model(engine := front.engine()), front.key()
    request = front.request(key, model, script=ENDLESS)
    with socket.create_connection(("127.0.0.1", request.url.port)) as connection:
        connection.sendall(on_the_wire(request))
        until(lambda: engine.output > 40, "some output", pause=0.02)
    assert (front.record(model).outcome, front.record(model).output_tokens > 0) == ("abandoned", True)
