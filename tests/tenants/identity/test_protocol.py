"""The code flow, against the sandbox's real provider and against one that tampers."""

import time
from urllib.parse import urlsplit

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from django.core.cache import cache

from portal.sandbox.provider import Provider as SandboxProvider
from portal.sandbox.provider_seed import register_sandbox_provider
from portal.signin import flow
from tenants.actions.projects import create_project
from tenants.identity.providers import delete_provider, update_provider
from tenants.models import User
from tenants.models.identities import Identity, Provider
from tests.support import stack
from tests.support.pages import visitor, words
from tests.support.provider import CLIENT, CLIENT_SECRET, NOBODY_LISTENS, Campus, roles_of, who


def test_people_sign_in_through_the_sandboxs_provider(world, tmp_path, monkeypatch):
    northfield, service = world.customer("northfield"), SandboxProvider(tmp_path, stack.free_ports(1))
    with world.staff.scope():
        create_project(world.staff, northfield.tenant, "climate", "Climate")
        for issuer in (NOBODY_LISTENS, service.issuer):  # as when a sandbox starts on another port
            monkeypatch.setenv("MOORAGE_SANDBOX_ISSUER", issuer)
            register_sandbox_provider(world.staff)
    try:
        service.start()
        for email, roles in [
            ("newcomer@northfield.example", {"": "guest"}),
            ("lecturer@northfield.example", {"": "guest", "climate": "member"}),
        ]:
            client = visitor(northfield.host)
            page = client.get("/accounts/login/?next=/projects/")
            assert "Sign in with Northfield Inc" in words(page)
            assert 'href="/accounts/providers/campus/?next=%2Fprojects%2F"' in page.text
            away = client.get("/accounts/providers/campus/?next=/projects/").url
            assert "https://" not in httpx.get(away).text
            back = urlsplit(httpx.post(away, data={"sub": email}).headers["Location"])
            assert client.get(f"{back.path}?{back.query}").url == "/projects/"
            assert (who(client), roles_of(email)) == (email, roles)
    finally:
        service.stop()
    assert User.objects.get(email=email).name == "Lecturer"
    with world.staff.scope():
        delete_provider(world.staff, Provider.objects.get())
        register_sandbox_provider(world.staff)
        assert not Provider.objects.exists()


def test_a_token_that_is_wrong_in_any_way_is_refused(campus, directory, unscoped):
    now, stranger = int(time.time()), rsa.generate_private_key(65537, 2048)

    def altered(payload):
        head, _, signature = directory.sign(payload | {"sub": "other"}).split(".")
        return ".".join([head, directory.sign(payload).split(".")[1], signature])

    for why, tampering in [
        ("issuer", {"iss": "https://elsewhere.example"}),
        ("issuer", {"iss": f"{directory.issuer}/"}),
        ("issuer", {"iss": directory.issuer[:-1]}),
        ("iss", {"iss": None}),
        ("Audience", {"aud": "another-client"}),
        ("aud", {"aud": None}),
        ("another client", {"aud": [CLIENT, "another-client"]}),
        ("another client", {"azp": "another-client"}),
        ("Nonce", {"nonce": "another"}),
        ("nonce", {"nonce": None}),
        ("expired", {"exp": now - 120}),
        ("exp", {"exp": None}),
        ("not yet valid", {"nbf": now + 600}),
        ("sub", {"sub": None}),
        ("Subject", {"sub": 7}),
        ("signature", {"sign": lambda payload: directory.sign(payload, key=stranger)}),
        ("signature", {"sign": lambda payload: directory.sign(payload, kid="unknown")}),
        ("signature", {"sign": lambda payload: directory.sign(payload, "ES256", kid="RS256")}),
        ("signature", {"sign": altered}),
        ("algorithm is none", {"sign": lambda payload: jwt.encode(payload, None, "none")}),
        ("algorithm is HS256", {"sign": lambda payload: directory.sign(payload, "HS256", CLIENT_SECRET)}),
        ("refused", {"sign": lambda payload: "not a token"}),
        ("sent none", {"sign": lambda payload: None}),
    ]:
        client = campus.sign_in("student", **tampering)
        assert client.answer.status_code == 403, tampering
        assert why in words(client.answer), tampering
        assert "_auth_user_id" not in client.session
    directory.userinfo = {"sub": "someone-else"}
    assert "about someone else" in words(campus.sign_in("student").answer)
    assert not Identity.objects.exists()

    directory.userinfo = {}
    for allowed in [
        {},
        {"aud": [CLIENT, "api"], "azp": CLIENT},
        {"sign": lambda p: directory.sign(p, "ES256")},
    ]:
        assert who(campus.sign_in("student", **allowed)) == "student@acme.example"


def test_an_answer_works_once_in_the_browser_and_at_the_provider_that_asked(
    campus, world, directory, monkeypatch
):
    second = Campus(world, directory, campus.customer, "second")
    client, callback = campus.begin("student")
    assert visitor(campus.customer.host).get(callback).status_code == 400
    assert client.get(callback.replace("campus", "second")).status_code == 400
    assert client.get(callback).status_code == 400
    client, callback = campus.begin("student")
    assert client.get(f"{callback}&iss=https://elsewhere.example").status_code == 403
    client, callback = second.begin("student")
    denied = client.get(f"{callback}&error=access_denied&error_description=<b>No")
    assert (denied.status_code, "<b>" in denied.text, "<b>No" in words(denied)) == (403, False, True)
    assert "/token_endpoint" not in directory.asked

    # A code that was stolen is of no use in another browser, whose PKCE verifier differs.
    (_, stolen), (thief, own) = campus.begin("student"), campus.begin("thief")
    assert "invalid_grant" in words(thief.get(f"{stolen.partition('&')[0]}&{own.partition('&')[2]}"))

    client = visitor(campus.customer.host)
    away = client.get(f"{campus.path}?next=http://other.localhost/").url
    assert "?policy=one&" in away
    before = client.session.session_key
    callback = directory.authorize(away, {"sub": "s", "email": "s@acme.example", "email_verified": True})
    assert client.get(callback).url == "/"
    assert client.session.session_key != before
    assert client.get(callback).status_code == 400
    monkeypatch.setattr(flow, "LOGIN_SECONDS", -1)
    assert who(campus.sign_in("s")) is None
    monkeypatch.setattr(flow, "BEGUN_SECONDS", -1)
    assert "took too long" in words(campus.sign_in("s").answer)


@pytest.mark.parametrize(
    ("document", "why"),
    [
        ({"issuer": "https://login.example/{tenantid}/v2.0"}, "calls itself"),
        ({"token_endpoint": f"{NOBODY_LISTENS}/token"}, "neither at its issuer"),
        ({"jwks_uri": None}, "neither at its issuer"),
        ({"authorization_endpoint": "javascript:alert(1)"}, "not an https address"),
    ],
)
def test_a_discovery_document_cannot_aim_the_server_or_the_browser_elsewhere(
    campus, directory, document, why
):
    directory.document = document
    answer = visitor(campus.customer.host).get(campus.path)
    assert (answer.status_code, why in words(answer)) == (503, True)


def test_a_provider_that_is_away_or_redirects_is_a_clear_error(campus, directory, world, settings, unscoped):
    directory.document = {"jwks_uri": f"{directory.issuer}/moved"}
    assert "answered 302" in words(campus.sign_in("student").answer)
    directory.document = {"userinfo_endpoint": f"{NOBODY_LISTENS}/userinfo"}  # as Entra's is at another host
    cache.clear()
    assert who(campus.sign_in("student"))
    update_provider(world.staff, campus.provider, issuer=NOBODY_LISTENS, moved_from=directory.issuer)
    assert "did not answer" in words(visitor(campus.customer.host).get(campus.path))
    update_provider(world.staff, campus.provider, issuer=directory.issuer, moved_from=NOBODY_LISTENS)
    settings.SECRET_KEY = "another key"
    assert "Staff must set it again" in words(visitor(campus.customer.host).get(campus.path))
    update_provider(world.staff, campus.provider, client_secret=CLIENT_SECRET)
    assert who(campus.sign_in("student"))
