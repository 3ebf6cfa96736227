"""One of each real process, watched by a real Prometheus with the shipped configuration."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from django.db import connection
from redis import Redis

from portal.operations.pulse import BEAT_LOCK
from portal.pages.serving import relay
from tenants import request_ids
from tests.support import stack
from tests.support.waiting import until

MONITORING = Path(__file__).parents[3] / "deploy/monitoring"
TOKEN = "a token for Prometheus"


class Site(ExitStack):
    def __init__(self, folder, settings):
        super().__init__()
        self.folder, port = folder, stack.free_ports(4)
        self.ports = {"web": port, "gateway": port + 1, "prometheus": port + 2}
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in self.ports.items()}
        self.redis_url = self.enter_context(stack.redis(port + 3))
        self.http = self.enter_context(httpx.Client(trust_env=False, timeout=60))
        database = "postgres://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format(**connection.settings_dict)
        self.environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "portal.settings",
            "MOORAGE_SECRET_KEY": settings.SECRET_KEY,
            "MOORAGE_URL_BASE": self.urls["web"],
            "MOORAGE_DATABASE_URL": database,
            "MOORAGE_REDIS_URL": self.redis_url,
            "MOORAGE_EMAIL_URL": "dummymail://",
            "MOORAGE_LOG_FORMAT": "json",
            "MOORAGE_LOG_LEVEL": "DEBUG",
            "MOORAGE_METRICS_TOKEN": TOKEN,
        }

    def run(self, name, command, **environment):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, env=self.environment | environment, stderr=log)
        self.enter_context(process)
        self.callback(process.kill)

    def serve(self, name, *arguments, **environment):
        port = [f"--port={self.ports[name]}"] if name in self.ports else []
        command = [sys.executable, "-m", "portal.cli", "serve", name, *arguments, *port]
        self.run(name, command, MOORAGE_ALIVE_FILE=str(self.folder / f"{name}.alive"), **environment)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def records(self, name, **wanted):
        """Every whole line has to be JSON."""
        records = [json.loads(line) for line in self.log(name).split("\n")[:-1]]
        return [record for record in records if wanted.items() <= record.items()]

    def answers(self, name, path):
        with suppress(httpx.TransportError):
            return self.http.get(self.urls[name] + path).status_code == 200
        return False

    def watch(self):
        shutil.copytree(MONITORING, self.folder, dirs_exist_ok=True)
        (self.folder / "moorage.token").write_text(TOKEN)
        config, web = self.folder / "prometheus.yaml", f"{self.ports['web']}"
        text = config.read_text().replace("8010", web).replace("127.0.0.1:8011", f"localhost:{web}")
        config.write_text(text.replace("15s", "5s"))
        options = [f"--config.file={config}", f"--storage.tsdb.path={self.folder}/data"]
        listen = f"--web.listen-address=127.0.0.1:{self.ports['prometheus']}"
        self.run("prometheus", ["prometheus", *options, listen])
        until(lambda: self.answers("prometheus", "/-/ready"), "Prometheus")

    def query(self, text):
        answer = self.http.get(f"{self.urls['prometheus']}/api/v1/query", params={"query": text}).json()
        assert answer["status"] == "success", (text, answer)
        return answer["data"]["result"]


@pytest.fixture
def site(committed, world, settings, tmp_path):
    with Site(tmp_path, settings) as running:
        yield running


async def play(request):
    request_ids.current.set(request)
    return [piece async for piece in relay.relay("mk_wrong", {"model": "none"})]


@pytest.mark.timeout(600)
def test_a_request_is_followed_through_every_process_and_the_dashboard_has_data(
    site, world, settings, monkeypatch
):
    token = world.token(world.customer("acme").member)
    site.serve("web")
    site.serve("gateway")
    site.serve("site", "hq", MOORAGE_SECRETS_DIR=str(site.folder))
    for name in ("web", "gateway"):
        until(lambda name=name: site.answers(name, "/readyz"), name, explain=lambda name=name: site.log(name))
        assert site.answers(name, "/livez")
    until(lambda: "ready" in site.log("site"), "the site worker", explain=lambda: site.log("site"))

    job = {"project": "main", "command": "true", "gpus": 1, "cluster": "hq"}
    headers = {"Authorization": f"Bearer {token}"}
    made = site.http.post(f"{site.urls['web']}/api/v1/workloads/", json=job, headers=headers)
    assert made.status_code == 201, made.text
    request = made.headers["x-request-id"]
    assert site.records("web", request_id=request, status=201, process="web")
    woken = {"request_id": request, "level": "warning", "cluster": "hq"}
    (record, *_) = until(lambda: site.records("site", **woken), "its task", explain=lambda: site.log("site"))
    assert record["message"].startswith("Requests for hq have to wait")

    missing = site.http.get(
        f"{site.urls['web']}/accounts/invitation/s3cret/", headers={"X-Request-Id": "mine"}
    )
    assert (missing.headers["x-request-id"], bool(site.records("web", request_id="mine"))) == ("mine", True)
    assert ("s3cret" in site.log("web"), token in site.log("web")) == (False, False)

    settings.GATEWAY_URL = f"{site.urls['gateway']}/v1"
    monkeypatch.setattr(relay, "NEW_KEY_SECONDS", 0)
    asyncio.run(play("from-the-web"))
    (call, *_) = until(lambda: site.records("gateway", request_id="from-the-web"), "the gateway's record")
    assert (call["status"], call["call"][:4]) == (401, "req_")

    site.serve("worker")
    site.serve("beat")
    site.watch()
    for query in (
        "min(moorage_processes) == 1",
        "min(moorage_collector_up) == 1",
        'moorage_site_workers{cluster="hq"} == 1',
        "moorage_ticking == 1",
        'rate(moorage_tasks_total{task="scheduling.tick",outcome="succeeded"}[5m])',
        'rate(moorage_gateway_responses_total{status="4xx"}[5m])',
        'moorage_web_responses_total{area="api",status="2xx"} == 1',
    ):
        until(
            lambda query=query: site.query(query), query, explain=lambda: site.log("worker")[-2000:], pause=1
        )
    assert all((site.folder / f"{name}.alive").exists() for name in ("worker", "site", "beat"))
    assert site.records("worker", process="worker")
    with Redis.from_url(site.redis_url) as redis:
        until(lambda: redis.exists(BEAT_LOCK), "the lock by which a beat is known to lead")

    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        queries = [target["expr"].replace("$__rate_interval", "5m") for target in panel.get("targets", ())]
        for query in (query.replace("$cluster", ".*") for query in queries):
            # No task has failed, and no cluster has been metered.
            if not site.query(query) and not re.search('"failed"|metering_lag', query):
                until(lambda query=query: site.query(query), query, pause=1)
