import asyncio
import subprocess
from contextlib import closing
from datetime import timedelta

import httpx
import pytest
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from redis import RedisError

from billing.models.history import LedgerCheck
from federation.models import Cluster, Machine, Node, NodeHold
from inference.counters import redis
from inference.gateway import names
from portal import health
from portal.operations import metrics, readings, roster, tally
from portal.operations.families import FAMILIES, exposition, family_of, sample
from portal.operations.metrics import Metrics, collect
from scheduling.models import MeterMark, Shortfall
from tenants.models import AuditEntry, ChangeRequest, Letter
from tests.support import stack
from tests.support.pages import start
from tests.support.world import add_cluster


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(metrics, "QUERY_TIMEOUT", "60s")
    monkeypatch.setattr(health, "ANSWER_SECONDS", 60)
    monkeypatch.setattr(roster, "GONE_SECONDS", 600)


def figures():
    return {(one.name, *one.labels): one.value for one in collect()}


@pytest.fixture
def troubled(world, unscoped):
    acme, hq, hour_ago = (
        world.customer("acme"),
        Cluster.objects.get(name="hq"),
        timezone.now() - timedelta(hours=1),
    )
    start(acme.submit(gpus=2, gpu_model="h100", cluster="hq"), "hq-h100-1", [0, 1])
    Node.objects.filter(name__in=["hq-h100-2", "hq-a100-1"]).update(state="down")
    asleep = Machine.objects.create(cluster=hq, name="hq-a100-1", bmc_url="https://bmc.test", bmc_failures=2)
    NodeHold.objects.create(machine=asleep, holder=NodeHold.SLEEP)
    Cluster.objects.filter(name="campus").update(state="lost")
    Shortfall.objects.create(cluster=hq, gpu_model="h100", promised=12, working=8)
    MeterMark.objects.create(cluster=hq, read_until=hour_ago, reread_until=hour_ago)
    LedgerCheck.objects.create(cluster=hq, state="failed", finished_at=hour_ago)
    ChangeRequest.objects.filter(kind="submit").update(tries=5, not_before=hour_ago)
    AuditEntry.objects.create(action="backup.create")
    Letter.objects.create(recipients=[])
    Letter.objects.update(created_at=hour_ago)
    redis().xadd(names.USAGE, {"records": "[]"}, id=f"{int(1000 * hour_ago.timestamp())}-0")
    redis().lpush("site.hq", "message")
    roster.report(roster.this_process("site", "hq"))
    tally.add("tasks_total", "scheduling.tick", "failed")
    tally.add("task_seconds_total", "scheduling.tick")
    tally.add("web_responses_total", "api", "2xx")
    tally.add("gateway_responses_total", "2xx")
    tally.observe("web_response_seconds", "api", seconds=0.3)
    tally.send()
    yield
    redis().flushdb()


def test_trouble_shows_in_the_figures(troubled):
    found = figures()
    expected = {
        ("cluster_state", "campus", "lost"): 1,
        ("cluster_state", "campus", "online"): 0,
        ("gpus", "hq", "h100", "busy"): 2,
        ("gpus", "hq", "h100", "idle"): 6,
        ("gpus", "hq", "h100", "out"): 8,
        ("gpus", "hq", "a100", "idle"): 8,
        ("nodes", "hq", "down"): 1,
        ("nodes", "hq", "asleep"): 1,
        ("uncovered_gpus", "hq"): 4,
        ("uncovered_gpus", "campus"): 0,
        ("silent_bmcs", "hq"): 1,
        ("workloads", "running"): 1,
        ("change_requests", "hq", "retrying"): 1,
        ("ledger_check_failed", "hq"): 1,
        ("site_workers", "hq"): 1,
        ("site_workers", "campus"): 0,
        ("processes", "worker"): 0,
        ("queue_messages", "site.hq"): 1,
        ("ticking",): 0,
    }
    assert {key: found[key] for key in expected} == expected
    ages = ["unsent_mail_age_seconds", "unbooked_usage_age_seconds"]
    ages += ["metering_lag_seconds hq", "change_request_delay_seconds hq"]
    assert [age for age in ages if not 3000 < found[tuple(age.split())] < 4000] == []


def test_every_metric_is_given_and_promtool_finds_no_fault(troubled):
    samples = [*collect(), sample("gpus", 1, "hq", 'a "b"\\\n', "idle"), sample("of_another_release", 1)]
    assert {family_of(one.name) for one in samples} >= FAMILIES.keys()
    command = ["promtool", "check", "metrics"]
    done = subprocess.run(command, input=exposition(samples), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_tenants_add_no_series_and_nothing_adds_a_query(world):
    def cost():
        with CaptureQueriesContext(connection) as queries:
            return len(figures()), len(queries)

    series, queries = cost()
    for slug in ("acme", "globex"):
        world.customer(slug).submit()
    assert cost() == (series, queries)
    add_cluster("third", {"h100": 20})
    assert cost()[1] == queries


def test_a_collector_that_fails_costs_only_its_own(world, monkeypatch):
    monkeypatch.setattr(readings, "POSTGRES", "SELECT nonsense")
    found = figures()
    assert [key[1] for key, up in found.items() if key[0] == "collector_up" and not up] == ["postgres"]
    assert found["cluster_state", "hq", "online"] == 1


def test_counts_wait_for_a_redis_that_is_away(world, settings, tmp_path):
    url, settings.REDIS_URL = settings.REDIS_URL, f"unix://{tmp_path}/none"
    tally.add("tasks_total", "patient", "failed", amount=2)
    with pytest.raises(RedisError):
        tally.send()
    assert (figures()["dependency_up", "redis"], figures()["nodes", "hq", "up"]) == (0, 3)
    settings.REDIS_URL = url
    tally.send()
    tally.send()
    assert figures()["tasks_total", "patient", "failed"] == 2


@pytest.fixture
def get(db, settings):
    async def django(scope, receive, send):
        await health.reply(send, 404, "Django")

    async def ask(path, token):
        probes = health.Probes(django)
        with closing(probes.database):
            async with httpx.AsyncClient(transport=httpx.ASGITransport(Metrics(probes))) as client:
                return await client.get(
                    f"http://any-host{path}", headers={"Authorization": f"Bearer {token}"}
                )

    settings.METRICS_TOKEN = "right"
    return lambda path, token="right": asyncio.run(ask(path, token))


def test_metrics_need_their_token_and_are_off_without_one(get, settings):
    assert [get("/metrics", token).status_code for token in ("right", "wrong", "")] == [200, 403, 403]
    settings.METRICS_TOKEN = ""
    assert get("/metrics", "").status_code == 404


def test_without_its_database_the_web_lives_is_not_ready_and_says_so(get, monkeypatch):
    assert get("/readyz").status_code == 200
    monkeypatch.setitem(connections.settings["default"], "PORT", stack.free_ports())
    assert (get("/livez").status_code, get("/readyz").status_code) == (200, 503)
    assert 'moorage_dependency_up{dependency="postgres"} 0\n' in get("/metrics").text
