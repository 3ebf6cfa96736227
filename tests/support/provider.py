"""A provider on this machine that tampers when told to, with the part of Authentik's API that is read."""

import base64
import hashlib
import hmac
import json
import secrets
import socket
import threading
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from django_scopes import scopes_disabled
from werkzeug import Request, Response
from werkzeug.serving import make_server

from tenants.identity.providers import create_provider
from tenants.models import Letter, Membership
from tests.support.pages import visitor

CLIENT, CLIENT_SECRET, API_TOKEN = "moorage", "s3cret: of the client, +/= and long", "the-api-token"
WEBHOOK_SECRET = "a webhook secret that is long enough"

_held = socket.socket()
_held.bind(("127.0.0.1", 0))
NOBODY_LISTENS = f"http://127.0.0.1:{_held.getsockname()[1]}"


def _json(value, status=200):
    return Response(json.dumps(value), status, mimetype="application/json")


class Directory:
    def __init__(self):
        self.keys = {
            "RS256": rsa.generate_private_key(65537, 2048),
            "ES256": ec.generate_private_key(ec.SECP256R1()),
        }
        self.issuer = ""
        self.reset()

    def reset(self):
        self.codes, self.asked = {}, []
        self.document, self.userinfo = {}, {}
        self.users, self.tamper_with_page = [], lambda number, page: page

    def sign(self, payload, algorithm="RS256", key=None, **headers):
        return jwt.encode(payload, key or self.keys[algorithm], algorithm, {"kid": algorithm} | headers)

    def authorize(self, url, claims, sign=None):
        """What the browser would be sent back to. A claim of None is left out."""
        asked = dict(parse_qsl(urlsplit(url).query))
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        now = int(time.time())
        payload = {"iss": self.issuer, "aud": asked["client_id"], "iat": now, "exp": now + 300}
        payload = {k: v for k, v in (payload | {"nonce": asked["nonce"]} | claims).items() if v is not None}
        code = secrets.token_hex(8)
        self.codes[code] = asked, payload, (sign or self.sign)(payload)
        return f"{urlsplit(asked['redirect_uri']).path}?{urlencode({'code': code, 'state': asked['state']})}"

    def _token(self, request):
        form = request.form
        asked, payload, token = self.codes.pop(form["code"])
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
        given = (challenge, form["redirect_uri"], form["client_id"], form.get("client_secret"))
        if given != (asked["code_challenge"], asked["redirect_uri"], CLIENT, CLIENT_SECRET):
            return _json({"error": "invalid_grant"}, 400)
        return _json({"id_token": token, "access_token": f"for-{payload.get('sub')}"})

    def _users(self, request):
        if request.headers.get("Authorization") != f"Bearer {API_TOKEN}":
            return _json({"detail": "Token invalid/expired"}, 403)
        if number := request.path.removeprefix("/api/v3/core/users/").rstrip("/"):
            found = [user for user in self.users if str(user["pk"]) == number]
            return _json(found[0]) if found else _json({"detail": "No User matches the given query."}, 404)
        number, size = int(request.args["page"]), 2
        paging = {"count": len(self.users), "next": number + 1 if number * size < len(self.users) else 0}
        page = {"pagination": paging, "results": self.users[(number - 1) * size : number * size]}
        page = self.tamper_with_page(number, page)
        return page if isinstance(page, Response) else _json(page)

    def answer(self, request):
        self.asked.append(request.path)
        match request.path:
            case "/.well-known/openid-configuration":
                document = {
                    name: f"{self.issuer}/{name}"
                    for name in ("token_endpoint", "userinfo_endpoint", "jwks_uri")
                }
                document["authorization_endpoint"] = f"{self.issuer}/authorize?policy=one"
                document["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
                return _json(document | {"issuer": self.issuer} | self.document)
            case "/jwks_uri":
                to_jwk = {name: jwt.get_algorithm_by_name(name).to_jwk for name in self.keys}
                return _json(
                    {"keys": [to_jwk[n](key.public_key(), True) | {"kid": n} for n, key in self.keys.items()]}
                )
            case "/token_endpoint":
                return self._token(request)
            case "/userinfo_endpoint":
                return _json(
                    {"sub": request.headers["Authorization"].removeprefix("Bearer for-")} | self.userinfo
                )
            case "/moved":
                return Response(status=302, headers={"Location": f"{self.issuer}/jwks_uri"})
        return self._users(request)


@contextmanager
def running_directory():
    directory = Directory()
    server = make_server("127.0.0.1", 0, Request.application(directory.answer), threaded=True)
    directory.issuer = f"http://127.0.0.1:{server.server_port}"
    thread = threading.Thread(target=server.serve_forever, args=(0.05,))
    thread.start()
    try:
        yield directory
    finally:
        server.shutdown()
        thread.join()


class Campus:
    """A customer with the provider `campus`, which staff trust for the addresses at SLUG.example."""

    def __init__(self, world, directory, customer, slug="campus", **fields):
        self.directory, self.customer, self.tenant = directory, customer, customer.tenant
        self.path = f"/accounts/providers/{slug}/"
        fields = {
            "kind": "authentik",
            "issuer": directory.issuer,
            "client_id": CLIENT,
            "client_secret": CLIENT_SECRET,
            "webhook_secret": WEBHOOK_SECRET,
            "domains": [f"{customer.slug}.example"],
        } | fields
        with world.staff.scope():
            self.provider = create_provider(world.staff, customer.tenant, slug, **fields)

    def begin(self, subject, client=None, sign=None, **claims):
        """Returns the client, and the callback that it has yet to open."""
        client = client or visitor(self.customer.host)
        claims = {
            "sub": subject,
            "email": f"{subject}@{self.customer.slug}.example",
            "email_verified": True,
        } | claims
        return client, self.directory.authorize(client.get(self.path).url, claims, sign)

    def sign_in(self, subject, client=None, **claims):
        """The client, with the callback's response as `answer`."""
        client, callback = self.begin(subject, client, **claims)
        client.answer = client.get(callback)
        return client

    def notify(self, notice, secret=WEBHOOK_SECRET, name=None, age=0, host=None):
        body, name, stamp = json.dumps(notice), name or secrets.token_hex(8), int(time.time() - age)
        signature = base64.b64encode(
            hmac.digest(secret.encode(), f"{name}.{stamp}.{body}".encode(), "sha256")
        )
        headers = {
            "webhook-id": name,
            "webhook-timestamp": str(stamp),
            "webhook-signature": f"v1,{signature.decode()}",
        }
        client = visitor(host or self.customer.host, enforce_csrf_checks=True)
        return client.post(f"{self.path}webhook/", body, "application/json", headers=headers)


def who(client):
    """Whom the portal takes the client for."""
    response = client.get("/providers/")
    return response.wsgi_request.user.email if response.status_code == 200 else None


@scopes_disabled()
def roles_of(email):
    """By project, with "" for the tenant itself."""
    return {m.project.slug if m.project else "": m.role for m in Membership.objects.filter(user__email=email)}


@scopes_disabled()
def last_letter():
    return Letter.objects.order_by("id").last()


def confirm_by_mail(client):
    link = urlsplit(last_letter().link)
    return client.post(f"{link.path}?{link.query}")
