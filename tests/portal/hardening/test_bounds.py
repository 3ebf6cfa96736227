"""The most that the web process takes, tried on a real server."""

import http.client
import json
import socket
from contextlib import contextmanager

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from inference.gateway import protocol
from portal.hardening import bodies, rates, sockets
from tests.support.pages import signed_in, visitor
from tests.support.portal import running_portal
from tests.support.waiting import PATIENCE_SECONDS

TOO_MUCH = 21_000_001


@pytest.fixture
def acme(committed, world):
    return world.customer("acme")


@pytest.fixture
def port(acme):
    with running_portal() as listening:
        yield listening


def cookie_of(client):
    return f"sessionid={client.cookies['sessionid'].value}"


def answer_to(port, request):
    with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as connection:
        connection.sendall(request)
        return connection.recv(4096).split()[1]


def is_asked_for(port, path, size, **headers):
    """Whether the server wants a body of that size, which it says before any is sent."""
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    head = f"POST {path} HTTP/1.1\r\n{lines}Content-Length: {size}\r\nExpect: 100-continue\r\n\r\n"
    return {b"100": True, b"413": False}[answer_to(port, head.encode())]


def test_a_large_body_is_refused_in_words_whether_or_not_it_says_its_size(port):
    for body in (bytes(TOO_MUCH), (bytes(1_000_000) for _ in range(25))):
        connection = http.client.HTTPConnection("localhost", port, timeout=PATIENCE_SECONDS)
        connection.request("POST", "/api/v1/workloads/", body)
        answer = connection.getresponse()
        error = {"code": "too_large", "message": "The request is over 20 MB."}
        assert (answer.status, json.load(answer)) == (413, {"error": error})


def test_only_those_who_may_send_a_large_file_are_asked_for_it(world, acme, port):
    staff, owner = ({"authorization": f"Bearer {world.token(who)}"} for who in (world.staff, acme.owner))
    operator = {"host": "localhost", "origin": "http://localhost"}
    portal = {"host": "acme.localhost", "origin": "http://acme.localhost"}
    in_admin = operator | {"cookie": cookie_of(visitor("localhost", world.staff.user))}
    in_portal = portal | {"cookie": cookie_of(signed_in(acme.owner))}
    for path, allowed, other in (
        ("/api/v1/usage/import-sacct/", operator | staff, operator | owner),
        ("/admin/billing/slurmaccount/upload/", in_admin, in_portal),
        ("/files/upload/", in_portal, portal),
    ):
        assert is_asked_for(port, path, 20 * 10**9, **allowed), path
        assert not is_asked_for(port, path, 20 * 10**9 + 1, **allowed), path
        assert not is_asked_for(port, path, TOO_MUCH, **other), path
    assert not is_asked_for(port, "/api/v1/site/", TOO_MUCH, **operator, **staff)
    assert is_asked_for(port, "/api/v1/site/", 20_000_000, **operator, **staff)

    # All of it reaches the view, which finds no line's end in it.
    url = f"http://localhost:{port}/api/v1/usage/import-sacct/?cluster=hq"
    sent = httpx.post(url, content=b"a" * TOO_MUCH, headers=staff, timeout=PATIENCE_SECONDS, trust_env=False)
    assert "Is this sacct's output?" in sent.text


def test_a_head_or_a_body_that_never_ends_is_given_up_on(port, monkeypatch):
    head = b"POST /api/v1/workloads/ HTTP/1.1\r\nHost: localhost\r\n"
    assert answer_to(port, (head + b"A: ").ljust(protocol.MOST_HEAD_BYTES + 1, b"a")) == b"431"
    monkeypatch.setattr(bodies, "SILENCE_SECONDS", 0.1)
    assert answer_to(port, head + b"Content-Length: 5\r\n\r\n{") == b"408"


@contextmanager
def live(port, cookie):
    host = f"acme.localhost:{port}"
    with connect(
        f"ws://{host}/live/",
        sock=socket.create_connection(("127.0.0.1", port)),
        origin=f"http://{host}",
        additional_headers={"Cookie": cookie},
        open_timeout=PATIENCE_SECONDS,
    ) as opened:
        assert json.loads(opened.recv(PATIENCE_SECONDS)) == {"refresh": True}
        yield opened


def closing_code(opened):
    try:
        while True:
            opened.recv(PATIENCE_SECONDS)
    except ConnectionClosed as closed:
        return closed.rcvd and closed.rcvd.code


def test_a_socket_is_closed_for_saying_too_much_and_a_session_has_only_so_many(acme, port, monkeypatch):
    cookie = cookie_of(signed_in(acme.owner))
    with live(port, cookie) as opened:
        opened.send("a" * 70_000)
        assert closing_code(opened) in (1009, None)  # a reset may overtake the reason
    with live(port, cookie) as opened:
        for _ in range(sockets.MOST_MESSAGES + 1):
            opened.send("a")
        assert closing_code(opened) == 1008

    monkeypatch.setattr(sockets, "MOST_OPEN", 1)
    cookie = cookie_of(signed_in(acme.owner))
    with live(port, cookie), live(port, cookie_of(signed_in(acme.member))):
        one_more = live(port, cookie)
        with pytest.raises(InvalidStatus, match="403"), one_more:
            pass


def test_a_socket_outlives_the_time_that_a_head_has(acme, port, monkeypatch):
    monkeypatch.setattr(protocol, "HEAD_SECONDS", 2)
    with live(port, cookie_of(signed_in(acme.owner))) as opened:
        # This connection is younger, so the socket's time has passed by when it is closed.
        with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as idle:
            assert idle.recv(1) == b""
        assert opened.ping().wait(PATIENCE_SECONDS)


def test_pages_are_counted_for_each_person_and_probes_are_not(world, settings, monkeypatch):
    settings.PAGE_REQUESTS_PER_MINUTE = 2
    monkeypatch.setattr(rates, "WINDOW_SECONDS", 3600)
    acme = world.customer("acme")
    client = signed_in(acme.owner)
    answers = [client.get("/projects/") for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert int(answers[2]["Retry-After"]) > 0
    assert client.get("/healthz").status_code == 200
    client.force_login(acme.member.user)
    assert client.get("/projects/").status_code == 200


def test_unknown_tokens_are_counted_by_address_and_shut_out_none_that_has_worked(
    world, settings, monkeypatch, django_assert_num_queries
):
    settings.PAGE_REQUESTS_PER_MINUTE = 2
    monkeypatch.setattr(rates, "WINDOW_SECONDS", 3600)
    client, good = visitor("localhost"), world.token(world.staff)

    def ask(token, **options):
        return client.get("/api/v1/me/", headers={"Authorization": f"Bearer {token}"}, **options)

    assert [ask(token).status_code for token in (good, good, good, "mg_one", "")] == [200, 200, 200, 401, 401]
    with django_assert_num_queries(0):
        refusal = ask("mg_two")
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (429, "throttled")
    assert int(refusal["Retry-After"]) > 0
    assert (ask(good).status_code, ask("mg_two", REMOTE_ADDR="192.0.2.1").status_code) == (200, 401)


def test_a_tally_starts_again_each_minute():
    now = [0]
    tally = rates.Tally(lambda: now[0])
    assert [tally.count(caller) for caller in "aab"] == [1, 2, 1]
    now[0] = 59
    assert (tally.count("a"), tally.seconds_left) == (3, 1)
    now[0] = 60
    assert tally.count("a") == 1
