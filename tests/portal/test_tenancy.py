"""Every route that the project has, tried by another tenant's owner and by nobody.

Routes come from the URL resolver and the API's inputs from its schema, so a new one is covered as it is.
"""

import json
import os
import re
from urllib.parse import urlencode

import pytest
from django.core.cache import cache as redis_cache
from django.db import connection, transaction
from django.urls import get_resolver, resolve

from portal.live.routing import routes as socket_routes
from tests.support.pages import body, signed_in, socket, visitor
from tests.support.scene import AREAS, SECRET, Route, Scene, api_schema, walk

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
OPERATOR = "localhost"
PUBLIC = {
    "account_login",
    "account_logout",
    "account_reset_password",
    "account_reset_password_done",
    "account_reset_password_from_key",
    "account_reset_password_from_key_done",
    "api:docs",
    "api:schema",
    "favicon",
    "favicon-ico",
    "healthz",
    "logo",
}
PUBLIC = PUBLIC.union(*(area.PUBLIC for area in AREAS))
PUBLIC_AT_THE_OPERATOR = PUBLIC | {"home"}
OWN_ACCOUNT = (
    "/accounts/password/change/",
    "/accounts/reauthenticate/",
    "/accounts/2fa/",
    "/accounts/security/",
)
STAFF_OBJECTS = ("api:request-", *(prefix for area in AREAS for prefix in area.STAFF_OBJECTS))


def fill(schema, fields):
    if "$ref" in schema:
        schema = api_schema()["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    filled = {}
    for name, inner in schema.get("properties", {}).items():
        if name in fields:
            filled[name] = fields[name]
        elif name in schema.get("required", ()):
            if "enum" in inner:
                filled[name] = inner["enum"][0]
                continue
            assert "items" in inner, f"The API requires {name!r}. Give it a value in Scene.harmless_fields."
            filled[name] = [fill(inner["items"], fields)]
    return filled


def encode(route, method, fields):
    """The query, the body and its type. The API refuses unknown fields, so it gets those of its schema."""
    if not route.api:
        query, form = ("", urlencode(fields)) if method != "GET" else (urlencode(fields), "")
        return query, form, "application/x-www-form-urlencoded"
    path = route.template % {name: f"{{{'id' if name == 'pk' else name}}}" for name in route.parameters}
    if route.name not in PUBLIC:
        assert path in api_schema()["paths"], f"{path} is not in the API's schema, so its inputs are unknown."
    operation = api_schema()["paths"].get(path, {}).get(method.lower(), {})
    names = {p["name"]: p.get("required") for p in operation.get("parameters", ()) if p["in"] == "query"}
    missing = [name for name, required in names.items() if required and name not in fields]
    assert not missing, f"{path} requires {missing}. Give them values in Scene.harmless_fields."
    content = operation.get("requestBody", {}).get("content", {}).get("application/json")
    sent = json.dumps(fill(content["schema"], fields)) if content else ""
    return urlencode({name: fields[name] for name in names if name in fields}), sent, "application/json"


class Caller:
    """Sends a session and a token with every request, and undoes whatever the request did."""

    def __init__(self, scene, host, actor=None):
        self.scene, self.host = scene, host
        self.client = visitor(host, actor and actor.user)
        self.cookies = self.client.cookies.output(attrs=[], header="", sep=";")
        self.headers = {"Authorization": f"Bearer {scene.world.token(actor)}"} if actor else {}
        self.before = scene.victims_rows()
        redis_cache.clear()  # the limits on attempts to sign in

    def call(self, method, url, query, sent, content_type):
        statements = []

        def note(execute, sql, *rest):
            statements.append(sql)
            return execute(sql, *rest)

        self.client.cookies.clear()
        self.client.cookies.load(self.cookies)
        with transaction.atomic():
            with connection.execute_wrapper(note):
                response = self.client.generic(
                    method, f"{url}?{query}", sent, content_type, headers=self.headers
                )
                response.seen = f"{body(response)} {response.headers}"
            wrote = any(
                not sql.lstrip("( ").startswith(("SELECT", "SAVEPOINT", "RELEASE")) for sql in statements
            )
            response.changed_the_victim = wrote and self.scene.victims_rows() != self.before
            transaction.set_rollback(True)
        return response


@pytest.fixture
def scene(world):
    return Scene(world)


@pytest.fixture
def routes():
    wanted = os.environ.get("MOORAGE_TEST_ROUTES", "")
    return [route for route in walk(get_resolver().url_patterns) if re.search(wanted, route.template)]


def sent_to_sign_in(response):
    return response.status_code == 302 and resolve(response.url.partition("?")[0]).view_name in (
        "account_login",
        "admin:login",
    )


def faults_of(scene, caller, route, method, request, *, is_member):
    url = scene.url(route)
    response = caller.call(method, url, *request)
    status, seen = response.status_code, response.seen.lower()
    echoed = f"{url} {request} {caller.host}".lower()
    leaks = [mark for mark in (SECRET, *scene.identifiers) if mark.lower() in seen and mark not in echoed]
    public = route.name in (PUBLIC_AT_THE_OPERATOR if caller.host == OPERATOR else PUBLIC)
    if leaks:
        yield f"shows {leaks}"
    if response.changed_the_victim:
        yield "changes the victim's rows"
    if route.admin and caller.host != OPERATOR:
        allowed = status == 404
    elif route.admin:
        allowed = status == 403 or sent_to_sign_in(response) or response.get("Location") == "/admin/"
    elif is_member:
        allowed = status in (404, 405) if route.names_an_object else status < 500
    else:
        allowed = public or status in (401, 404) or sent_to_sign_in(response)
    if not allowed:
        yield f"answers {status}"


@pytest.mark.parametrize(
    ("who", "host", "part"),
    [
        # By far the longest, so it is shared among processes.
        *[("intruder", "intruder.localhost", slice(first, None, 3)) for first in range(3)],
        ("intruder", "victim.localhost", slice(None)),
        ("intruder", OPERATOR, slice(None)),
        ("nobody", "victim.localhost", slice(None)),
        ("nobody", OPERATOR, slice(None)),
    ],
)
def test_no_route_gives_a_stranger_anything_of_a_tenants(scene, routes, who, host, part):
    caller = Caller(scene, host, scene.intruder.owner if who == "intruder" else None)
    faults = []
    for route in routes[part]:
        # A token works on any host, and a password is the user's own, wherever they have a session.
        anywhere = route.api or route.template.startswith(OWN_ACCOUNT)
        is_member = who == "intruder" and (host == scene.intruder.host or anywhere)
        aims = scene.aimed_fields() if is_member and not route.admin and route.name not in PUBLIC else []
        for method in METHODS[:2] if route.admin else METHODS:
            harmless = scene.harmless_fields(scene.intruder, method)
            tried = aims if route.api or method in METHODS[:2] else []
            for request in dict.fromkeys(encode(route, method, harmless | aim) for aim in [{}, *tried]):
                found = faults_of(scene, caller, route, method, request, is_member=is_member)
                faults += [f"{method} {route.template} {fault}, given {request[:2]}" for fault in found]
    assert not faults, "\n".join(faults)


def test_the_same_requests_reach_the_objects_for_whoever_has_the_right(scene, routes):
    """Without this, a 404 above might only mean that the test had built a wrong URL."""
    owner = Caller(scene, scene.victim.host, scene.victim.owner)
    staff = Caller(scene, OPERATOR, scene.world.staff)
    fields = {method: scene.harmless_fields(scene.victim, method) for method in METHODS}
    shown, changing = set(), set()
    for route in routes:
        if not route.names_an_object or route.admin:
            continue
        caller = staff if route.name.startswith(STAFF_OBJECTS) else owner
        answers = {m: caller.call(m, scene.url(route), *encode(route, m, fields[m])) for m in METHODS}
        statuses = {method: answer.status_code for method, answer in answers.items()}
        assert 404 not in statuses.values(), (route, statuses)
        assert set(statuses.values()) != {405}, route
        assert statuses["GET"] in (200, 405), route
        shown |= {route.name for answer in answers.values() if SECRET in answer.seen}
        changing |= {route.name for answer in answers.values() if answer.changed_the_victim}
    assert shown >= {"workload", "project", "api:workload-detail", "api:contract-detail"}
    assert changing >= {"workload-cancel", "token-revoke", "api:project-member", "api:tenant-detail"}
    assert "reservation" in shown
    assert "reservation-cancel" in changing

    in_admin = next(route for route in routes if route.name == "admin:scheduling_workload_change")
    assert SECRET in staff.call("GET", scene.url(in_admin), "", "", "").seen


def test_a_parameter_that_the_test_does_not_know_fails_it_with_instructions(scene):
    with pytest.raises(pytest.fail.Exception, match="add 'anchors' to by_collection"):
        scene.url(Route("anchor", "/anchors/%(pk)s/", ("pk",)))


def test_no_socket_gives_a_stranger_anything_of_a_tenants(committed, scene):
    intruder, victim = scene.intruder, scene.victim
    to_owner = ""
    for route in walk(socket_routes):
        url = scene.url(route)
        for host, user in [
            (victim.host, None),
            (victim.host, intruder.owner.user),
            (OPERATOR, None),
            (OPERATOR, intruder.owner.user),
        ]:
            with socket(url, visitor(host, user)) as opened:
                assert not opened.accepted, (url, host, user)
        with socket(url, signed_in(victim.owner), origin=f"http://{intruder.host}") as opened:
            assert not opened.accepted, url
        with socket(url, signed_in(intruder.owner)) as opened:
            assert opened.accepted != (route.names_an_object or route.admin), url
            sent = str(opened.update()).lower() if opened.accepted else ""
            assert not [mark for mark in (SECRET, *scene.identifiers) if mark in sent], url
        with socket(url, signed_in(victim.owner)) as opened:
            assert opened.accepted != route.admin, url
            to_owner += str(opened.update()) if opened.accepted else ""
        with socket(url, visitor(OPERATOR, scene.world.staff.user)) as opened:
            assert opened.accepted == route.admin, url
            assert not route.admin or SECRET in str(opened.update()), url
    assert SECRET in to_owner
