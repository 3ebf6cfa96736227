"""The gateway on a real Redis, with a directory that each test writes. test_metering.py has the database."""

import hashlib
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest
from redis import Redis

from inference.gateway import names
from inference.gateway.app import Gateway
from inference.gateway.directory import Account, Caps, Grant, Route, Target
from inference.gateway.records import Record
from inference.windows import MILLI
from tests.support import stack
from tests.support.engine import running_engine
from tests.support.gateway import running_gateway
from tests.support.waiting import until

HELLO = [{"role": "user", "content": "Hello"}]


class Front:
    def __init__(self, redis_url):
        self.redis_url, self.redis = redis_url, Redis.from_url(redis_url, decode_responses=True)
        self.keys, self.models, self.asked = {}, {}, 0
        self.ids = itertools.count(1)
        self.http = httpx.Client(trust_env=False, timeout=30, limits=httpx.Limits(max_connections=500))
        self.threads = ThreadPoolExecutor(200)

    def grants(self):
        return {hashlib.sha256(key.encode()).digest(): grant for key, grant in dict(self.keys).items()}

    def routes(self):
        return list(self.models.values())

    def book(self, records):
        pass

    rebuild = book

    def ask_for_replicas(self):
        self.asked += 1

    def gateway(self):
        return running_gateway(Gateway(self.redis_url, self, b"salt"))

    def changed(self):
        self.redis.hset(names.VERSIONS, mapping=dict.fromkeys(("keys", "routes"), next(self.ids)))

    def key(self, *, day=None, week=None, priority=50, like=None, closed="", **fields):
        """Of a new tenant, or of the same project as the key `like`."""
        pk = next(self.ids)
        caps = {per: Caps(((0, n * MILLI),)) for per, n in (("day", day), ("week", week)) if n is not None}
        account = Account(project=pk, slug="main", tenant=pk, priority=priority, closed=closed, **caps)
        fields = {
            "expires": time.time() + 600,
            "account": self.keys[like].account if like else account,
        } | fields
        self.keys[f"mk_{pk}"] = Grant(key=pk, **fields)
        self.changed()
        return f"mk_{pk}"

    def engine(self, secret=""):
        return self.cleanup.enter_context(running_engine(secret))

    def target(self, engine, concurrency=256):
        place = {
            "host": "127.0.0.1",
            "port": engine.port,
            "secret": engine.secret,
            "bearer": "for-the-engine",
        }
        return Target(id=f"t{next(self.ids)}", concurrency=concurrency, **place)

    def model(self, *engines, concurrency=256, **fields):
        pk = next(self.ids)
        targets = tuple(self.target(engine, concurrency) for engine in engines)
        self.models[pk] = Route(**{"id": pk, "name": f"m{pk}", "public": True, "targets": targets} | fields)
        self.changed()
        return self.models[pk]

    def change(self, model, **fields):
        self.models[model.id] = replace(self.models[model.id], **fields)
        self.changed()

    def request(self, key, model, path="/chat/completions", url=None, **fields):
        subject = {"/chat/completions": {"messages": HELLO}, "/completions": {"prompt": "Hello"}}
        body = {"model": model.name, **subject.get(path, {"input": "Hello"}), **fields}
        headers = {"authorization": f"Bearer {key}"}
        return self.http.build_request("POST", (url or self.url) + path, json=body, headers=headers)

    def ask(self, *arguments, **fields):
        return self.http.send(self.request(*arguments, **fields))

    def stream(self, *arguments, **fields):
        return self.http.send(self.request(*arguments, stream=True, **fields), stream=True)

    def later(self, *arguments, **fields):
        return self.threads.submit(self.ask, *arguments, **fields)

    def records(self, model):
        batches = (json.loads(entry["records"]) for _, entry in self.redis.xrange(names.USAGE))
        return [record for batch in batches for row in batch if (record := Record(*row)).endpoint == model.id]

    def record(self, model):
        (record,) = until(lambda: self.records(model), "a record", pause=0.02)
        return record

    def waiting(self, model, count):
        def reported():
            reports = (self.redis.get(key) or "[]" for key in self.redis.keys(names.report("*")))
            return sum(row[1] for report in reports for row in json.loads(report) if row[0] == model.id)

        until(lambda: reported() == count, f"{count} to wait", explain=reported, pause=0.02)


@pytest.fixture(scope="session")
def shared_front():
    with stack.redis(stack.free_ports()) as url:
        front = Front(url)
        with front.gateway() as front.url, front.http, front.threads:
            yield front


@pytest.fixture
def front(shared_front):
    with ExitStack() as shared_front.cleanup:
        yield shared_front
        until(lambda: not shared_front.redis.exists(names.HELD, names.LOAD), "every hold to end", pause=0.02)
    shared_front.models.clear()
    shared_front.changed()
