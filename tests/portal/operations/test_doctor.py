"""Every address here is a server or an unused port of the test's own."""

import json
import socketserver
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner
from django.db import connection, connections

from federation.models import Cluster
from inference.counters import redis
from portal.cli import servers
from portal.cli.main import main
from portal.operations import roster
from portal.operations.doctor import outside, stores
from portal.operations.doctor.rounds import examine
from tenants.models import Webhook
from tenants.sealing import seal
from tests.support import stack
from tests.support.kubernetes import certificate
from tests.support.stores import Redises, running
from tests.support.waiting import until


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401 if self.path == "/v1/models" else 200)
        self.end_headers()


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 test\r\n")
        for _ in self.rfile:
            self.wfile.write(b"250 ok\r\n")


@contextmanager
def serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def surroundings(db, settings, monkeypatch):
    monkeypatch.setattr(servers, "_load_django", lambda: None)
    monkeypatch.setattr(outside, "ANSWER_SECONDS", 60)
    monkeypatch.setattr(stores, "MOST_SKEW_SECONDS", 60)
    monkeypatch.setattr(roster, "GONE_SECONDS", 600)
    with serving(Proxy) as port, serving(Smtp) as settings.EMAIL_PORT:
        settings.URL_BASE, settings.GATEWAY_URL = f"http://localhost:{port}", f"http://127.0.0.1:{port}/v1"
        settings.EMAIL_BACKEND, settings.EMAIL_HOST = (
            "django.core.mail.backends.smtp.EmailBackend",
            "127.0.0.1",
        )
        yield


@pytest.fixture
def well(world):
    world.customer("acme")
    for role, cluster in [*((role, "") for role in roster.ROLES), ("site", "hq"), ("site", "campus")]:
        roster.report(roster.this_process(role, cluster))
    redis().set(roster.TICKED, 1)


def failures():
    return {found.check: f"{found.detail} {found.mend}" for found in examine() if found.state == "failed"}


def test_a_site_that_is_well_passes_and_is_told_what_would_make_it_safer(well):
    done = CliRunner().invoke(main, ["doctor", "--json"])
    assert done.exit_code == 0, done.output
    states = {row["check"]: row["state"] for row in json.loads(done.stdout)}
    fine = ["postgres", "migrations", "redis", "tick", "gateway address", "portals' addresses", "mail"]
    assert {states[check] for check in fine} == {"ok"}
    assert {states[check] for check in ("worker", "postgres standby", "redis standby")} == {"warning"}
    strict = CliRunner().invoke(main, ["doctor", "--strict"])
    assert (strict.exit_code, "-> Run a second `moorage serve beat`" in strict.stdout) == (1, True)


def test_with_everything_away_each_is_named_once_and_no_password_is(well, settings, monkeypatch):
    port = settings.EMAIL_PORT = stack.free_ports()
    settings.URL_BASE = settings.GATEWAY_URL = f"http://user:hunter2@127.0.0.1:{port}"
    settings.REDIS_URL = f"redis://:hunter2@127.0.0.1:{port}/0"
    monkeypatch.setitem(connections.settings["default"], "PORT", port)
    done = CliRunner().invoke(main, ["doctor"])
    assert done.stderr == "Error: These need mending: postgres, redis, web address, gateway address, mail.\n"
    for setting in ("DATABASE_URL", "REDIS_URL", "GATEWAY_URL", "EMAIL_URL"):
        assert f"MOORAGE_{setting}" in done.stdout
    assert (done.exit_code, "hunter2" in done.stdout, "It needs postgres" in done.stdout) == (1, False, True)


def test_missing_processes_and_a_lost_cluster_are_named(world):
    Cluster.objects.filter(name="hq").update(state="lost", last_error="ssh: Connection refused")
    found = failures()
    assert found.keys() == {*roster.ROLES, "tick", "site worker hq", "site worker campus", "cluster hq"}
    assert "Connection refused" in found["cluster hq"]
    assert "moorage serve site campus" in found["site worker campus"]


def test_a_missed_migration_is_found(well):
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM django_migrations WHERE app = 'sessions'")
    assert failures() == {"migrations": "1 not applied. Run `moorage manage migrate`."}


def test_a_wrong_secret_key_is_found(well, settings, unscoped):
    Webhook.objects.create(url="https://hooks.test", sealed_secret=seal("secret"))
    settings.SECRET_KEY = "another"
    assert failures().keys() == {"secret key", "same key"}


def test_a_redis_that_evicts_fails(db, settings):
    with stack.redis(stack.free_ports()) as settings.REDIS_URL:
        redis().config_set("maxmemory", "1gb")
        redis().config_set("maxmemory-policy", "allkeys-lru")
        assert [found.check for found in stores.redis_server() if found.state == "failed"] == [
            "redis eviction"
        ]


def test_a_certificate_that_is_unknown_or_about_to_end_is_found(tmp_path, monkeypatch):
    pem, tls = tmp_path / "both.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pem.write_text("".join(certificate("proxy")))
    tls.load_cert_chain(pem)
    with serving(Proxy, tls) as port:
        unknown = outside.reach("web", f"https://127.0.0.1:{port}/", 200, "")
        monkeypatch.setattr(outside, "_tls", lambda: ssl.create_default_context(cafile=pem))
        ending = outside.reach("web", f"https://127.0.0.1:{port}/", 200, "")
    assert (unknown.state, "SSL_CERT_FILE" in unknown.mend) == ("failed", True)
    assert (ending.state, "ends in 2 days" in ending.detail) == ("warning", True)


def test_where_the_secrets_are_a_real_cluster_is_tried(lab, tmp_path):
    assert [found.state for found in examine() if found.check == "access lab"] == ["ok"]
    (tmp_path / "lab.json").write_text("{}")
    assert "lacks partitions_file" in failures()["access lab"]


def test_a_sentinel_that_has_stopped_is_named(settings):
    with running(Redises) as redises:
        settings.REDIS_URL = redises.url

        def found():
            return {one.check: one for one in stores.redis_server()}

        until(lambda: {one.state for one in found().values()} == {"ok"}, "a quorum", explain=found)
        (stopped := redises.sentinels[-1]).stop(kill=True)
        assert f":{stopped.port}: " in found()["redis sentinels"].detail


@pytest.mark.parametrize(
    ("standbys", "names", "state"),
    [(1, "*", "ok"), (1, "", "warning"), (0, "", "warning"), (0, "*", "failed")],
)
def test_only_a_connected_synchronous_standby_is_well(standbys, names, state):
    assert stores._standby(standbys, names).state == state


def test_the_exports_folder_has_to_be_one_that_a_worker_could_make(settings, tmp_path):
    settings.EXPORTS_DIR = str(tmp_path / "later/exports")
    assert "free" in next(outside.exports_folder()).detail
    (tmp_path / "later").touch()
    assert "is not a folder" in next(outside.exports_folder()).detail
