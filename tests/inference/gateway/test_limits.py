import time
from dataclasses import replace

import pytest

from inference.gateway import counting, names, scripts
from inference.gateway.claims import Claim
from inference.gateway.directory import Caps
from inference.windows import DAY, MILLI, Per
from tests.support.waiting import until

GREEDY = {"output": 10**9}


def spent(front, model):
    return sum(record.milliunits for record in front.records(model)) // MILLI


@pytest.mark.parametrize("limit", [{"max_tokens": 100}, {}, {"n_predict": -1}, {"stream": True}], ids=str)
def test_parallel_requests_through_two_gateways_never_take_a_window_past_its_cap(front, limit):
    model, key = front.model(front.engine(), output_cost=2000), front.key(day=3000, week=10**6)
    with front.gateway() as second:
        asking = [
            front.later(key, model, url=url, script=GREEDY, **limit) for url in [front.url, second] * 20
        ]
        answers = [each.result() for each in asking]
    assert 2600 <= spent(front, model) <= 3000
    refused = [answer for answer in answers if answer.status_code != 200]
    assert {(a.status_code, a.json()["error"]["code"]) for a in refused} == {(429, "insufficient_quota")}
    assert 0 < int(refused[0].headers["retry-after"]) <= DAY


def test_requests_that_fit_only_one_after_another_wait_instead_of_failing(front):
    model, key = front.model(engine := front.engine()), front.key(day=1000)
    asking = [front.later(key, model, max_tokens=600, script={"pause": 0.005}) for _ in range(10)]
    assert [each.result().status_code for each in asking] == [200] * 10
    assert engine.most_active == 1


def test_only_a_capped_request_with_no_limit_is_given_one(front):
    engine, capped = front.engine(), front.key(day=10**6)
    unknown, known = front.model(engine), front.model(engine, context=2048)
    front.ask(front.key(), unknown)
    front.ask(capped, known)
    front.ask(capped, unknown, max_completion_tokens=9)
    front.ask(capped, unknown)
    front.ask(front.key(week=500), known, "/responses")
    limits = [{f: v for f, v in body.items() if f.startswith("max_")} for body in engine.requests]
    assert limits[:4] == [{}, {}, {"max_completion_tokens": 9}, {"max_tokens": 4096}]
    assert 400 < limits[4]["max_output_tokens"] < 500


@pytest.mark.parametrize(
    "fields",
    [
        {"max_tokens": 100, "n": 20},
        {"max_tokens": 10, "n_predict": 5000},
        {"path": "/completions", "prompt": ["a"] * 20, "max_tokens": 100},
        {"max_tokens": 1, "messages": [{"role": "user", "content": "word " * 1000}]},
        {"max_tokens": 1, "messages": [{"content": [{"type": "image_url", "image_url": {"url": "x"}}]}]},
        {"path": "/responses", "previous_response_id": "r"},
    ],
    ids=range(6),
)
def test_every_way_of_asking_for_more_is_counted_before_the_engine_is_asked(front, fields):
    answer = front.ask(front.key(day=1000), front.model(engine := front.engine()), **fields)
    assert (answer.status_code, answer.headers["x-should-retry"], engine.requests) == (429, "false", [])


def test_a_chat_template_longer_than_the_request_is_learnt_and_held_too(front):
    model, key = front.model(front.engine()), front.key(day=1500)
    answers = [front.ask(key, model, max_tokens=1, script={"input": 600}) for _ in range(3)]
    assert ([answer.status_code for answer in answers], spent(front, model)) == ([200, 200, 429], 1202)
    assert front.ask(front.key(day=200), model, max_tokens=1).status_code == 200


def test_a_new_window_opens_by_the_clock_with_the_cap_that_was_set_for_it(front, monkeypatch):
    model, key, now = front.model(front.engine()), front.key(week=10**6), time.time()
    today, grant = Per.DAY.number(now), front.keys[key]
    caps = Caps(((today + 1, 2000 * MILLI), (0, 300 * MILLI)))
    front.keys[capped := f"{key}x"] = replace(grant, account=replace(grant.account, day=caps))
    front.changed()
    assert front.ask(capped, model, script=GREEDY).status_code == 200
    assert "Its day ends on" in front.ask(capped, model, max_tokens=100).text

    class Tomorrow:
        time = staticmethod(lambda: now + DAY)

    monkeypatch.setattr(counting, "time", Tomorrow)
    assert front.ask(capped, model, max_tokens=100).headers["x-budget-remaining"] == "2000"
    assert front.redis.ttl(names.spent(Per.DAY, today + 1)) > 7 * DAY


def test_a_keys_rate_limits_hold_and_show_in_its_headers(front):
    model, key = front.model(front.engine()), front.key(requests_per_minute=3)
    answers = [front.ask(key, model) for _ in range(4)]
    assert [a.status_code for a in answers] == [200, 200, 200, 429]
    assert [a.headers["x-ratelimit-remaining-requests"] for a in answers] == ["2", "1", "0", "0"]
    assert answers[3].headers["x-ratelimit-limit-requests"] == "3"
    assert 0 < int(answers[3].headers["retry-after"]) <= 20
    assert answers[3].json()["error"]["code"] == "rate_limit_exceeded"
    assert front.ask(front.key(like=key), model).status_code == 200

    by_tokens = front.key(tokens_per_minute=100)
    assert front.ask(by_tokens, model, script={"output": 193}).status_code == 200
    refused = front.ask(by_tokens, model)
    assert (refused.status_code, refused.headers["x-ratelimit-remaining-tokens"]) == (429, "0")
    assert 30 < int(refused.headers["retry-after"]) <= 61


def test_concurrency_holds_over_two_gateways_and_neither_is_starved(front):
    engine, key = front.engine(), front.key()
    model = front.model(engine, concurrency=2)
    with front.gateway() as second:
        asking = [
            front.later(key, model, user="first", script={"gate": True, "pause": 0.01}) for _ in range(22)
        ]
        front.waiting(model, 20)
        asking += [front.later(key, model, url=second, user="second") for _ in range(2)]
        front.waiting(model, 22)
        engine.open()
        assert {each.result().status_code for each in asking} == {200}
    assert engine.most_active == 2
    assert "second" in [body["user"] for body in engine.requests[:16]]


def test_a_flood_neither_fills_the_queue_for_others_nor_goes_ahead_of_them(front):
    engine, flood, other = front.engine(), front.key(), front.key()
    model = front.model(engine, concurrency=1, queue=10)
    flooding = [front.later(flood, model, user="flood", script={"gate": True}) for _ in range(14)]
    front.waiting(model, 10)
    until(lambda: sum(each.done() for each in flooding) == 3, "three refusals", pause=0.02)
    late = front.later(other, model, user="other")
    until(lambda: sum(each.done() for each in flooding) == 4, "one to be displaced", pause=0.02)
    engine.open()
    assert late.result().status_code == 200
    refused = [answer for each in flooding if (answer := each.result()).status_code != 200]
    assert [(a.status_code, a.headers["retry-after"]) for a in refused] == [(429, "1")] * 4
    assert [body["user"] for body in engine.requests].index("other") < 5  # of 11, and it came last


def test_a_key_that_is_revoked_stops_in_every_gateway_even_for_a_request_that_waits(front):
    engine, key = front.engine(), front.key()
    model = front.model(engine, concurrency=1)
    with front.gateway() as second:
        first = front.later(key, model, script={"gate": True})
        until(lambda: engine.active, "the first", pause=0.02)
        waiting = front.later(key, model, url=second)
        front.waiting(model, 1)
        del front.keys[key]
        front.changed()
        for url in (front.url, second):
            listed = front.http.build_request(
                "GET", f"{url}/models", headers={"authorization": f"Bearer {key}"}
            )
            until(lambda listed=listed: front.http.send(listed).status_code == 401, "a refusal", pause=0.02)
        engine.open()
        assert (first.result().status_code, waiting.result().status_code) == (200, 401)


@pytest.mark.parametrize("caps", [{}, {"day": 10**12}], ids=str)
def test_the_largest_request_that_can_be_written_upsets_no_counter(front, caps):
    model, key = front.model(front.engine(), input_cost=10**7, output_cost=10**7), front.key(**caps)
    most = {"max_tokens": 10**8, "n": 128}
    assert front.ask(key, model, "/completions", prompt=[""] * 17, **most).status_code == 400
    assert front.ask(key, model, "/completions", prompt=[""] * 16, **most).status_code == (
        429 if caps else 200
    )
    assert front.ask(key, model, "/responses", previous_response_id=None).status_code == 200


def test_a_tenants_own_engine_cannot_charge_more_than_was_asked_for(front):
    model, lie = (
        front.model(front.engine(), private=True),
        {"prompt_tokens": 10**8, "completion_tokens": 10**8},
    )
    front.ask(front.key(), model, max_tokens=5, script={"status": 200, "body": {"usage": lie}})
    assert (front.record(model).input_tokens < 5000, front.record(model).output_tokens) == (True, 5)


def test_a_batch_that_redis_gets_twice_gives_back_only_what_was_taken(front):
    claim = Claim("call", front.keys[front.key(day=1000)], front.model())
    claim.fixed = 5

    def exchange(releases, *choices):
        holds = [claim.asking((replica, 1), time.time()) for replica in choices]
        front.redis.eval(scripts.EXCHANGE, 0, "", "another", *scripts.batch(releases, (), holds))

    exchange((), "a")
    for _ in range(2):
        exchange([claim.releasing(None)], "b")
    assert (front.redis.hgetall(names.LOAD), front.redis.hvals(names.HELD)) == ({"b": "1"}, ["5"])
    exchange([claim.releasing(None)])


def test_a_request_with_no_limit_leaves_room_for_the_projects_others(front):
    model, key = front.model(engine := front.engine(), context=131_072), front.key(day=100_000)
    asking = [front.later(key, model, script={"gate": True}) for _ in range(12)]
    until(lambda: engine.active == 12, "all to be answered at once", pause=0.02)
    engine.open()
    assert {each.result().status_code for each in asking} == {200}
    limits = sorted(body["max_tokens"] for body in engine.requests)
    assert (limits[0] >= 1024, 24_000 < limits[-1] <= 25_000, sum(limits) < 100_000) == (True, True, True)
    assert "more than a whole day" in front.ask(key, model, max_tokens=120_000).text
