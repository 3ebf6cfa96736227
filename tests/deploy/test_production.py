"""One doubled installation behind real Traefik. Starting it is dear, so one test takes it through it all."""

import re
import signal
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.db import connection
from websockets import ConnectionClosed

from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from portal.sandbox import processes
from tenants.models import Tenant
from tests.support.engine import running_engine
from tests.support.production import DOMAIN, HUB_DOMAIN, certify, installation, status
from tests.support.waiting import PATIENCE_SECONDS, until

PORTAL, CUSTOM, ISSUED = f"acme.{DOMAIN}", "gpus.acme.localhost", "issued.acme.localhost"
PASSWORD = "a long enough password"
TICKS = "redbeat:tick"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(418)
        self.end_headers()


class Trial:
    def __init__(self, site, engine, token, key):
        self.site, self.engine, self.traefik, self.token, self.key = site, engine, site.traefik, token, key

    def get(self, host, path, token="", **options):
        """A starved machine may fail a health check, which isn't what these requests look at."""
        with self.traefik.client(host, token, **options) as http:
            return self.eventually(lambda: (r := http.get(path)).status_code != 503 and r, path)

    def eventually(self, condition, what):
        return until(condition, what, explain=self.site.logs)

    def sign_in(self, host):
        return self.eventually(lambda: self._try_to_sign_in(host), f"signing in at {host}")

    def _try_to_sign_in(self, host):
        """Its cookies, or None if it isn't let in."""
        with self.traefik.client(host) as http:
            form = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', http.get("/accounts/login/").text)
            if not form:
                return None
            fields = {"csrfmiddlewaretoken": form[1], "login": "member@acme.example", "password": PASSWORD}
            done = http.post(
                "/accounts/login/", data=fields, headers={"origin": f"https://{http.headers['host']}"}
            )
            return dict(http.cookies) if done.status_code == 302 else None

    def chat(self, http, **fields):
        body = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], **fields}
        return http.stream("POST", "/v1/chat/completions", json=body)

    def all_works(self):
        """Work is accepted, a model answers, the clock ticks, and the ledger has all that the engine did."""
        with self.traefik.client(token=self.key) as gateway, self.traefik.client(token=self.token) as api:

            def answered():
                with self.chat(gateway, stream=True) as answer:
                    return answer.read().endswith(b"data: [DONE]\n\n")

            self.eventually(answered, "an answer")
            job = {"project": "main", "command": "true", "gpus": 1}
            self.eventually(lambda: api.post("/api/v1/workloads/", json=job).status_code == 201, "the API")
        for server in (*self.site.webs, *self.site.gateways):
            self.eventually(lambda server=server: status(server) == 200, server.name)
        self.ticks()
        booked = (
            "SELECT sum(quantity)::int FROM tenants_usagerow WHERE meter = 'output_tokens' AND NOT estimated"
        )
        self.eventually(lambda: self.site.databases.ask(booked) == str(self.engine.output), "the ledger")

    def ticks(self):
        redis = self.site.redises.client
        before = redis.hget(TICKS, "meta")
        self.eventually(lambda: redis.hget(TICKS, "meta") not in (None, before), "a tick")
        self.eventually(lambda: not redis.llen("control"), "the workers to take it")

    def hosts_are_routed_with_their_own_certificates(self):
        assert self.get(DOMAIN, "/v1/models", self.key).json()["data"][0]["id"] == "chat"
        assert (
            self.get(DOMAIN, "/services/main/none/", self.key).json()["error"]["code"] == "service_not_found"
        )
        assert self.get(PORTAL, "/v1/models", self.key).status_code == 404
        assert self.get(DOMAIN, "/metrics").status_code == 403
        page = self.get(PORTAL, "/accounts/login/")
        assert ("Acme Inc" in page.text, "strict-transport-security" in page.headers) == (True, True)
        assert self.get("stranger.localhost", "/", verify=False).status_code == 400
        plain = httpx.get(
            f"http://127.0.0.1:{self.traefik.port + 1}/a?b", headers={"host": PORTAL}, trust_env=False
        )
        assert plain.headers["location"] == f"https://{PORTAL}:{self.traefik.port}/a?b"
        with ThreadingHTTPServer(("127.0.0.1", self.site.hub_port), Hub) as hub:
            threading.Thread(target=hub.serve_forever, args=(0.05,), daemon=True).start()
            codes = [self.get(host, "/v1/x").status_code for host in (HUB_DOMAIN, f"acme-1.{HUB_DOMAIN}")]
            hub.shutdown()
        assert codes == [418, 418]

    def a_custom_domain_is_added_without_a_restart(self):
        config = self.traefik.config
        certify(config / "certs" / CUSTOM, CUSTOM)
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            self.get(CUSTOM, "/")
        domains = config / "traefik/dynamic/domains.yaml"
        domains.write_text(domains.read_text().replace("$given := list", f'$given := list "{CUSTOM}"'))

        def trusted(host):
            with suppress(httpx.ConnectError, ssl.SSLError):
                return "Acme Inc" in self.get(host, "/accounts/login/").text

        self.eventually(lambda: trusted(CUSTOM), "its certificate")
        assert self.sign_in(CUSTOM)
        certify(config / "certs/moorage", DOMAIN, f"*.{DOMAIN}")
        domains.touch()
        self.eventually(lambda: trusted(PORTAL), "the renewed certificate")
        domains.write_text(domains.read_text().replace("$issued := list", f'$issued := list "{ISSUED}"'))
        self.eventually(lambda: ISSUED in self.traefik.log.read_text(), "Traefik to want a certificate")
        assert "Unable to obtain ACME certificate" in self.traefik.log.read_text()

    def a_stream_outlasts_its_gateways_stop(self):
        first, second = self.site.gateways
        second.stop(kill=True)
        self.eventually(lambda: self.get(DOMAIN, "/v1/models", self.key).status_code == 200, "the first")
        with (
            self.traefik.client(token=self.key) as http,
            self.chat(http, stream=True, script={"output": 2, "gate_after": 1}) as answer,
        ):
            pieces = answer.iter_bytes()
            assert b"assistant" in next(pieces)
            second.start()
            self.eventually(lambda: status(second) == 200, "the other gateway")
            leader = terminate(first)
            self.eventually(lambda: status(first) is None, "it to stop listening")
            self.eventually(lambda: http.get("/v1/models").status_code == 200, "the other to answer")
            assert first.is_running()
            self.engine.open(1)
            assert b"".join(pieces).endswith(b"data: [DONE]\n\n")
        processes.wait_until_gone([leader], PATIENCE_SECONDS)
        assert not first.is_running()

    def sockets_are_told_to_reconnect(self):
        first, second = self.site.webs
        cookies = self.sign_in(PORTAL)
        with self.traefik.socket(PORTAL, "/live/", cookies) as opened:
            assert "refresh" in opened.recv(PATIENCE_SECONDS)
            for web in self.site.webs:
                terminate(web)
            with pytest.raises(ConnectionClosed) as closed:
                list(iter(lambda: opened.recv(PATIENCE_SECONDS), None))
            assert closed.value.rcvd.code == 1012
        self.eventually(lambda: not (first.is_running() or second.is_running()), "them to end")
        self.site.start()
        with self.traefik.socket(PORTAL, "/live/", cookies) as opened:
            assert "refresh" in opened.recv(PATIENCE_SECONDS)


def terminate(service):
    leader = next(p for p in service.members() if p.parent() not in service.members())
    leader.send_signal(signal.SIGTERM)
    return leader


@pytest.mark.timeout(900)
def test_it_routes_drains_and_carries_on_through_failovers(committed, world, unscoped):
    with running_engine() as engine, installation(MOORAGE_POLL_SECONDS="2") as site:
        acme = world.customer("acme")
        Tenant.objects.filter(slug="acme").update(domain=CUSTOM)
        acme.member.user.password = PBKDF2PasswordHasher().encode(PASSWORD, "salt" * 6)
        acme.member.user.save()
        create_model(world.staff, "chat", url=engine.url)
        trial = Trial(site, engine, world.token(acme.member), create_key(acme.member, acme.project)[1])
        site.databases.load(
            "postgres://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format(**connection.settings_dict)
        )
        site.start()

        trial.hosts_are_routed_with_their_own_certificates()
        trial.a_custom_domain_is_added_without_a_restart()
        trial.a_stream_outlasts_its_gateways_stop()
        trial.sockets_are_told_to_reconnect()
        trial.all_works()

        site.redises.fail_over()
        trial.all_works()

        refusal = site.databases.script(site.databases.standby, "alone")
        assert "The primary still runs" in refusal.stderr
        accepted = site.databases.ask("SELECT count(*) FROM scheduling_workload")
        site.databases.fail_over()
        assert site.databases.ask("SELECT count(*) FROM scheduling_workload") == accepted
        trial.all_works()
        site.databases.follow()

        site.redises.client.flushall()
        trial.all_works()
        assert [part.name for part in site.parts if not part.is_running()] == []

        for server in site.redises.servers:
            server.stop(kill=True)
        assert trial.sign_in(PORTAL)
