"""Real gateways, PostgreSQL and Redis, any of which a test may kill."""

import asyncio
import csv
import json
import secrets
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from django.db.models import Sum
from django.utils import timezone

from inference.actions import metering
from inference.actions.budgets import set_budget
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key, revoke_key
from inference.actions.tidying import show_registered_engines
from inference.counters import live_spending, redis, traffic
from inference.gateway import counting, names
from inference.models import Call, Endpoint, Key, Spending
from inference.windows import Per
from portal.sandbox.redis import Redis
from tenants.actions.tenants import suspend_tenant
from tenants.ledger import usage_between
from tenants.models import Project, UsageRow
from tests.support import stack
from tests.support.engine import running_engine
from tests.support.gateway import gateway_process, running_gateway
from tests.support.waiting import until

TRACE = (
    Path(__file__).resolve().parents[3] / "shared/data/traces/azure-llm-2023/AzureLLMInferenceTrace_code.csv"
)


class Site:
    def __init__(self, world, server, engine):
        self.world, self.redis, self.engine = world, server, engine
        self.acme = world.customer("acme")
        self.model = create_model(world.staff, "chat", url=engine.url, output_cost=3)
        self.key, secret = create_key(self.acme.member, self.acme.project)
        self.http = httpx.Client(headers={"authorization": f"Bearer {secret}"}, trust_env=False, timeout=60)

    def request(self, url, content="Hello", **fields):
        body = {"model": "chat", "messages": [{"role": "user", "content": content}], **fields}
        return self.http.build_request("POST", f"{url}/chat/completions", json=body)

    def ask(self, url, **fields):
        return self.http.send(self.request(url, **fields))

    def ledger(self, **which):
        totals = dict(UsageRow.objects.filter(**which).values_list("meter").annotate(Sum("quantity")))
        return totals.get("input_tokens", 0), totals.get("output_tokens", 0)

    def agrees(self):
        """The ledger with the engine, and the budget's counter with both."""

        def figures():
            metering.keep_ledger()
            counted = live_spending(Per.WEEK, timezone.now().timestamp()).get(self.acme.project.pk)
            return self.ledger(estimated=False), counted, redis().exists(names.HELD, names.LOAD)

        wanted = (
            (self.engine.input, self.engine.output),
            1000 * (self.engine.input + 3 * self.engine.output),
            0,
        )
        until(lambda: figures() == wanted, f"{wanted}", explain=figures, pause=0.1)
        assert self.ledger(estimated=True) == (0, 0)

    def wipe(self):
        self.redis.stop(kill=True)
        shutil.rmtree(self.redis.folder)
        self.redis.start()


@pytest.fixture
def site(committed, world, unscoped, settings):
    with ExitStack() as cleanup:
        server = Redis(cleanup.enter_context(stack.open_folder()), stack.free_ports(), secrets.token_hex(8))
        cleanup.callback(server.stop, kill=True)
        server.start()
        settings.REDIS_URL = server.url
        site = Site(world, server, cleanup.enter_context(running_engine()))
        with site.http:
            yield site


def test_a_call_reaches_the_ledger_and_the_export_once_even_if_the_worker_dies_midway(site, monkeypatch):
    with running_gateway() as url:
        call = site.ask(url, stream=True).headers["x-request-id"]
        with monkeypatch.context() as dying:
            dying.setattr(metering, "_forget", lambda ids: None)
            metering.keep_ledger()
        assert redis().xlen(names.USAGE) == 1
        site.agrees()
    assert redis().xlen(names.USAGE) == 0
    now = timezone.now()
    rows = usage_between(UsageRow.objects.all(), now - timedelta(hours=1), now)
    assert [(r.tenant, r.project, r.user, r.model, r.meter, r.quantity, r.estimated) for r in rows] == [
        ("acme", "main", "member@acme.example", "chat", "input_tokens", 7, False),
        ("acme", "main", "member@acme.example", "chat", "output_tokens", 3, False),
    ]
    assert list(Call.objects.values_list("pk", "outcome", "milliunits")) == [(call, "answered", 16_000)]
    assert list(Spending.objects.values_list("calls", "milliunits")) == [(1, 16_000)]
    assert Key.objects.get().last_used_at is not None


def test_without_redis_nothing_is_served_and_after_a_wipe_the_budget_still_holds(site):
    set_budget(site.world.staff, site.acme.project, "week", 1000)
    with running_gateway() as url, ThreadPoolExecutor() as threads:
        assert site.ask(url, script={"output": 100}).status_code == 200
        metering.keep_ledger()
        assert site.ask(url, script={"output": 100}).status_code == 200  # only Redis and the gateway have it
        unfinished = threads.submit(site.ask, url, max_tokens=50, script={"gate": True, "output": 50})
        until(lambda: site.engine.active, "the request to reach the engine", pause=0.02)

        site.redis.stop(kill=True)
        refused = site.ask(url)
        assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
        assert len(site.engine.requests) == 3
        site.wipe()
        until(lambda: redis().exists(names.HELD), "the hold to be put back", pause=0.05)
        site.engine.open()
        assert unfinished.result().status_code == 200
        assert site.ask(url, max_tokens=100).json()["error"]["code"] == "insufficient_quota"
        site.agrees()


def test_no_usage_is_lost_or_doubled_while_redis_is_killed_flushed_and_wiped_under_load(site):
    stop, statuses = threading.Event(), []

    def load(url):
        while not stop.wait(0.005):
            statuses.append(site.ask(url, stream=len(statuses) % 2 == 0, script={"pause": 0.01}).status_code)

    def more_are_served():
        before = statuses.count(200)
        until(lambda: statuses.count(200) > before + 20, "answers", pause=0.02)

    with running_gateway() as one, running_gateway() as other, ThreadPoolExecutor(6) as threads:
        loads = [threads.submit(load, url) for url in (one, other) * 3]
        try:
            more_are_served()
            for mishap in (
                lambda: (site.redis.stop(kill=True), site.redis.start()),
                redis().flushall,
                site.wipe,
            ):
                mishap()
                more_are_served()
                metering.keep_ledger()
                more_are_served()
        finally:
            stop.set()
        assert [each.result() for each in loads] == [None] * 6
        site.agrees()
    assert set(statuses) <= {200, 503}
    assert Call.objects.count() == statuses.count(200) == len(site.engine.requests)


def test_with_the_workers_down_the_gateway_books_its_own_usage(site, monkeypatch):
    monkeypatch.setattr(counting, "UNBOOKED_SECONDS", 0)
    with running_gateway() as url:
        site.ask(url)
        until(lambda: site.ledger() == (7, 3), "the ledger", pause=0.05)


def test_a_dead_gateways_hold_becomes_an_estimate_which_its_own_record_would_replace(site, tmp_path):
    set_budget(site.world.staff, site.acme.project, "day", 2000)
    endless = {"stream": True, "content": "A private matter", "script": {"output": 300, "pause": 0.01}}
    log = tmp_path / "log"
    with log.open("w") as file, gateway_process(log=file) as first, running_gateway() as second:
        stream = site.http.send(site.request(first.url, **endless), stream=True)
        gateway = stream.headers["x-request-id"][4:20]
        until(lambda: json.loads(redis().get(names.progress(gateway))), "word of its progress", pause=0.02)
        first.send_signal(signal.SIGSTOP)
        assert sum(traffic().in_flight.values()) == 1
        redis().zadd(names.GATEWAYS, {gateway: 1})  # as ten seconds would
        assert site.ask(second, max_tokens=300, script={"input": 0, "output": 0}).status_code == 200
        metering.keep_ledger()
        lapsed = Call.objects.get(pk=stream.headers["x-request-id"])
        assert (lapsed.outcome, lapsed.estimated, 0 < lapsed.output_tokens < 300) == ("lapsed", True, True)
        assert site.ledger(estimated=True) == (lapsed.input_tokens, lapsed.output_tokens)

        first.send_signal(signal.SIGCONT)
        assert stream.read().endswith(b"data: [DONE]\n\n")
        metering.rebuild_counters()
        site.agrees()
        first.terminate()
        first.wait()
        assert gateway not in redis().zrange(names.GATEWAYS, 0, -1)
    stored = [log, *site.redis.folder.rglob("*.aof")]
    assert len(stored) > 1
    assert not any(b"private matter" in path.read_bytes() for path in stored)


def test_the_gateway_follows_the_database(site):
    staff, other = site.world.staff, site.world.customer("other")
    with running_gateway() as url:
        create_model(staff, "theirs", url=site.engine.url, tenants=[other.tenant])
        assert [model["id"] for model in site.http.get(f"{url}/models").json()["data"]] == ["chat"]
        theirs = {"authorization": f"Bearer {create_key(other.member, other.project)[1]}"}
        assert len(site.http.get(f"{url}/models", headers=theirs).json()["data"]) == 2
        Project.objects.filter(pk=other.project.pk).update(regions=["eu"])
        kept_in = {"authorization": f"Bearer {create_key(other.member, other.project)[1]}"}
        bodies = ({"model": name, "input": "a"} for name in ("chat", "theirs"))
        answers = [site.http.post(f"{url}/embeddings", json=body, headers=kept_in) for body in bodies]
        assert [answer.status_code for answer in answers] == [403, 200]
        revoke_key(site.acme.admin, site.key)
        until(lambda: site.ask(url).status_code == 401, "the key to be refused", pause=0.02)
        suspend_tenant(staff, other.tenant, "Unpaid")
        until(lambda: site.http.get(f"{url}/models", headers=theirs).status_code == 403, "403", pause=0.02)


def test_an_engine_at_a_url_is_shown_failing_from_a_refused_connection_until_it_is_back(site):
    def state():
        show_registered_engines()
        return Endpoint.objects.get().state

    with running_gateway() as url:
        site.engine.die()
        assert (state(), site.ask(url).status_code) == ("ready", 502)
        until(lambda: state() == "failing", "the catalogue to say so", pause=0.1)
        with socket.create_server(("127.0.0.1", site.engine.port)):
            until(lambda: state() == "ready", "it to be back", pause=0.1)


@pytest.mark.skipif(not TRACE.exists(), reason="../shared/data/traces is absent")
def test_replaying_the_azure_trace_the_ledger_equals_the_engine(site):
    """Its first requests, as fast as they go. benchmarks/replay.py has them all, on the trace's own clock."""
    with TRACE.open() as file:
        rows = [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in csv.DictReader(file)][
            :300
        ]

    async def replay(url):
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client:

            async def send(share):
                for number, (read, written) in list(enumerate(rows))[share::8]:
                    script = {"input": read, "output": written}
                    request = site.request(url, "abc " * read, stream=number % 2 == 0, script=script)
                    (await client.send(request)).raise_for_status()

            await asyncio.gather(*map(send, range(8)))

    with running_gateway() as url, ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, replay(url)).result()
        site.agrees()
    assert site.ledger() == tuple(map(sum, zip(*rows, strict=True)))
