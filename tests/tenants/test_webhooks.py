"""Webhooks, against a receiver of the test's own. No other address is ever connected to."""

import re
import ssl
import subprocess
import threading
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.db import transaction
from django.utils import timezone
from standardwebhooks import Webhook as Verifier

from tenants.actions.members import set_role
from tenants.actions.webhooks import create_webhook, ping_webhook, update_webhook
from tenants.errors import Forbidden, Refused
from tenants.models import AuditEntry, Letter
from tenants.models.webhooks import Delivery, Webhook
from tenants.webhooks import posting
from tenants.webhooks.addresses import PRIVATE, is_public
from tenants.webhooks.delivering import PAUSES, deliver_due
from tests.support.pages import body, finish, signed_in, start, visitor, words


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
        if self.path == "/silent":
            self.server.over.wait()
            return
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.heard, server.status, server.over = [], 204, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.over.set()
            server.shutdown()


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def acme(world, unscoped):
    return world.customer("acme")


def hurry():
    Delivery.objects.update(due_at=timezone.now())
    deliver_due()


def test_events_arrive_signed_in_order_and_only_the_tenants_own(acme, world, receiver):
    other, wanted = world.customer("other"), ["workload.*", "member.set"]
    _, secret = create_webhook(world.staff, acme.tenant, receiver.url, events=wanted, allow_private=True)
    other.submit()
    workload = start(acme.submit(name='Ünï "code"'), "hq-h100-1", [0])
    finish(workload, exit_code=0)
    with transaction.atomic():
        set_role(acme.owner, acme.project, "never@acme.example", "viewer")
        transaction.set_rollback(True)
    deliver_due()
    deliver_due()
    events = [Verifier(secret).verify(*heard) for heard in receiver.heard]
    assert [event["type"] for event in events] == ["workload.submit", "workload.running", "workload.ended"]
    assert {event["tenant"] for event in events} == {"acme"}
    ended = {"id": workload.pk, "name": 'Ünï "code"', "state": "succeeded", "exit_code": 0, "project": "main"}
    assert ended.items() <= events[-1]["data"].items()
    assert secret not in str([*Webhook.objects.values(), *AuditEntry.objects.values()])


def test_a_failed_delivery_is_tried_again_under_its_id_and_a_dead_webhook_is_turned_off(
    acme, world, receiver
):
    webhook, _ = create_webhook(world.staff, acme.tenant, receiver.url, events=["none.*"], allow_private=True)
    delivery, receiver.status = ping_webhook(acme.owner, webhook), 307
    deliver_due()
    deliver_due()
    assert len(receiver.heard) == 1
    for _ in range(len(PAUSES) + 1):
        hurry()
    delivery.refresh_from_db()
    assert (delivery.state, delivery.result, len(receiver.heard)) == ("failed", "It answered 307.", 9)

    receiver.status = 200
    assert world.api(acme.owner).post(f"/api/v1/deliveries/{delivery.pk}/retry/").status_code == 200
    deliver_due()
    assert {headers["webhook-id"] for _, headers in receiver.heard} == {delivery.event_id}
    assert (Delivery.objects.get().state, Webhook.objects.get().state) == ("delivered", "active")

    receiver.status = 500
    ping_webhook(acme.owner, webhook)
    Webhook.objects.update(failing_since=timezone.now() - timedelta(days=6))
    deliver_due()
    assert (Webhook.objects.get().state, Letter.objects.get().recipients) == ("off", ["owner@acme.example"])


def test_a_private_address_is_reached_only_at_the_url_that_staff_allowed(acme, world, receiver):
    port = receiver.server_port
    for host in ("127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"):
        webhook, _ = create_webhook(acme.owner, acme.tenant, f"http://{host}:{port}/", events=["none.*"])
        ping_webhook(acme.owner, webhook)
    deliver_due()
    assert (receiver.heard, {delivery.result for delivery in Delivery.objects.all()}) == ([], {PRIVATE})
    with pytest.raises(Forbidden):
        update_webhook(acme.owner, webhook, allow_private=True)

    update_webhook(world.staff, webhook, url=receiver.url, allow_private=True)
    deliver_due()
    assert len(receiver.heard) == 1
    update_webhook(acme.owner, webhook, url=f"{receiver.url}other", allow_private=True)
    ping_webhook(acme.owner, webhook)
    deliver_due()
    assert len(receiver.heard) == 1


def test_which_addresses_are_public_and_which_urls_are_refused(acme):
    private = (
        "10.1.2.3 172.16.0.9 192.168.1.1 100.64.0.1 169.254.3.4 0.0.0.0 224.0.0.1 :: ::1 fe80::1 fd00::1"
    )
    private += " ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert not [address for address in private.split() if is_public(address)]
    assert all(map(is_public, ["11.0.0.1", "2600::1"]))
    for url in (
        "",
        "ftp://a.invalid/",
        "https://",
        "https://a..invalid/",
        "https://u:p@a.invalid/",
        "https://a.invalid:99999/",
        "https://a.invalid/ x",
    ):
        with pytest.raises(Refused):
            create_webhook(acme.owner, acme.tenant, url)


def test_a_silent_receiver_holds_up_no_other(acme, world, receiver, monkeypatch):
    monkeypatch.setattr(posting, "TIMEOUT_SECONDS", 2)
    for path in ("silent", "well"):
        webhook, _ = create_webhook(
            world.staff, None, receiver.url + path, events=["none.*"], allow_private=True
        )
        ping_webhook(world.staff, webhook)
    deliver_due()
    assert [d.result for d in Delivery.objects.order_by("id")] == [
        "It did not answer within 2 s.",
        "It answered 204.",
    ]


def test_a_certificate_is_checked_against_the_name(acme, world, tmp_path, monkeypatch):
    pem = tmp_path / "localhost.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", pem, "-out", pem]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    monkeypatch.setattr(posting, "_trust", lambda: ssl.create_default_context(cafile=pem))
    with receiving(tls) as server:
        for host in ("localhost", "127.0.0.1"):
            url = f"https://{host}:{server.server_port}/"
            webhook, _ = create_webhook(world.staff, None, url, events=["none.*"], allow_private=True)
            ping_webhook(world.staff, webhook)
        deliver_due()
    assert [d.result for d in Delivery.objects.order_by("id")] == [
        "It answered 204.",
        "Its certificate can't be verified.",
    ]


def test_owners_and_staff_manage_them_in_their_pages(acme, world):
    owner = signed_in(acme.owner)
    assert signed_in(acme.admin).get("/webhooks/").status_code == 403
    assert "is not like" in words(owner.post("/webhooks/", {"url": "https://a.invalid/", "events": "ended"}))
    made = owner.post("/webhooks/", {"url": "https://a.invalid/key", "events": "workload.*, member.set"})
    secret, here = re.search(r"whsec_[^<]+", body(made))[0], f"/webhooks/{Webhook.objects.get().pk}/"
    assert "webhook.ping" in words(owner.post(here, {"ping": ""}, follow=True))
    assert secret not in body(owner.get(here))
    owner.post(here, {"url": "https://b.invalid/", "events": "member.*"})
    (row,) = world.api(acme.owner).get("/api/v1/webhooks/").json()["results"]
    assert (row["url"], row["events"], row["enabled"]) == ("https://b.invalid/", ["member.*"], False)

    staff, page = visitor("localhost", world.staff.user), f"/admin/tenants/webhook/{row['id']}/"
    staff.post(f"{page}change/", {"url": row["url"], "events": "member.*", "allow_private": "on"})
    assert Webhook.objects.get().allow_private
    assert "whsec_" in words(staff.post(f"{page}renew/", {}))
    owner.post(here, {"delete": ""})
    assert not Webhook.objects.exists()
