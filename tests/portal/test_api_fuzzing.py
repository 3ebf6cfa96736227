"""Schemathesis on every operation in the API's schema, and what all routes share."""

import json
import os
import socket
from urllib.parse import quote, urlencode

import pytest
import schemathesis
from django.core.cache import cache
from django.db import transaction
from django.urls import get_resolver
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.core import NOT_SET

from tests.support.pages import body, visitor
from tests.support.scene import Scene, api_schema, walk

EXAMPLES = int(os.environ.get("MOORAGE_TEST_EXAMPLES", "4"))
SEED = int(os.environ.get("MOORAGE_TEST_SEED", "0"))
SHARES = 4


@pytest.fixture
def no_network(monkeypatch, settings):
    """Whatever URL is made up, only the test's own Redis is reached."""
    cache.get("opens the connection")
    look_up = socket.getaddrinfo

    def only_ours(host, port, *rest, **options):
        if f"{host}:{port}" not in settings.REDIS_URL:
            raise socket.gaierror("The test has no network.")
        return look_up(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)


def real_parameters(scene):
    """For each path, the values that lead to the scene's objects, where fuzzing gets past the 404."""
    found = {}
    for route in (route for route in walk(get_resolver().url_patterns) if route.api):
        names = {name: "id" if name == "pk" else name for name in route.parameters}
        path = route.template % {name: f"{{{shown}}}" for name, shown in names.items()}
        found[path] = {shown: scene.parameter(route, name) for name, shown in names.items()}
    return found


def send(client, case, values, known):
    path = case.path.format_map({name: quote(str(value), safe="%") for name, value in values.items()})
    query, sent = dict(case.query or {}), "" if case.body is NOT_SET else case.body
    for fields in (query, sent) if known else ():
        if isinstance(fields, dict):
            fields.update({name: value for name, value in known.items() if name in fields})
    if not isinstance(sent, bytes) and case.body is not NOT_SET:
        sent = json.dumps(sent, default=str)
    url = f"{path}?{urlencode(query, doseq=True, errors='replace')}"
    with transaction.atomic():
        response = client.generic(case.method, url, sent, case.media_type or "application/json")
        text = body(response)
        transaction.set_rollback(True)
    return response, text, f"{case.method} {url[:300]} {sent[:600]!r}"


@pytest.mark.timeout(300 + 100 * EXAMPLES)
@pytest.mark.parametrize("share", range(SHARES))
def test_no_input_gives_a_server_error(world, no_network, settings, share):
    settings.API_REQUESTS_PER_MINUTE = 10**9
    scene = Scene(world)
    real, faults = real_parameters(scene), {}
    known = {
        "tenant": "victim",
        "project": "coveted",
        "cluster": "hq",
        "gpu_model": "h100",
        "volume": "hoard",
    }
    clients = []
    for actor in (world.staff, scene.victim.owner):
        clients.append(visitor("localhost", raise_request_exception=False))
        clients[-1].defaults["HTTP_AUTHORIZATION"] = f"Bearer {world.token(actor)}"
    schema = schemathesis.openapi.from_dict(json.loads(json.dumps(api_schema(), default=str)))
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 100

    for operation in operations[share::SHARES]:
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

        def try_case(case, aim, operation=operation):
            values = real[operation.path] if aim else case.path_parameters or {}
            for client in clients if values.keys() >= real[operation.path].keys() else ():
                response, text, request = send(client, case, values, known if aim > 1 else {})
                if response.exc_info or (response.status_code >= 400 and not text.startswith('{"error"')):
                    faults[operation.label] = (
                        f"{request}: {response.status_code} {response.exc_info or text[:200]}"
                    )

        run_examples(try_case, cases)
    assert not faults, "\n".join(faults.values())


def run_examples(try_case, cases):
    @seed(SEED)
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sampled_from([2, 2, 1, 0]))
    def run(case, aim):
        try_case(case, aim)

    run()


def test_every_list_has_a_cursor_and_a_filter():
    lists = {
        path: {parameter["name"] for parameter in item["get"].get("parameters", ())}
        for path, item in api_schema()["paths"].items()
        if "Paginated" in str(item.get("get", {}).get("responses"))
    }
    assert len(lists) > 25
    assert not [path for path, names in lists.items() if not names > {"cursor", "limit"}]


def test_a_person_is_throttled_whatever_token_they_use(world, settings, monkeypatch):
    settings.API_REQUESTS_PER_MINUTE = 2
    monkeypatch.setattr("tenants.api.throttling.WINDOW_SECONDS", 10**9)
    acme = world.customer("acme")
    first, second, third = (world.api(acme.member).get("/api/v1/projects/") for _ in range(3))
    assert [answer["X-RateLimit-Remaining"] for answer in (first, second, third)] == ["1", "0", "0"]
    assert (third.status_code, third.json()["error"]["code"]) == (429, "throttled")
    assert int(third["Retry-After"]) > 0
    assert world.api(acme.viewer).get("/api/v1/projects/").status_code == 200


def test_an_unknown_route_or_host_has_the_one_error_format(world):
    for host, status in (("localhost", 404), ("nobody.localhost", 404), ("elsewhere.invalid", 400)):
        response = visitor(host).get("/api/v1/nothing/")
        assert (response.status_code, list(response.json()["error"])) == (status, ["code", "message"])
