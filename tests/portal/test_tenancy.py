"""Every route that the project has, tried by another tenant's owner and by nobody.

Routes come from the URL resolver and the API's inputs from its schema, so a new one is covered as it is.
"""

import json
import os
import re
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from importlib import import_module
from urllib.parse import urlencode

import pytest
from django.apps import apps
from django.core.cache import cache as redis_cache
from django.db import connection, transaction
from django.urls import get_resolver, resolve
from django.utils import timezone
from django.utils.regex_helper import normalize
from django_scopes import scope, scopes_disabled
from django_scopes.manager import DisabledQuerySet
from drf_spectacular.generators import SchemaGenerator

from federation.actions.links import link_between
from federation.actions.volumes import create_volume, set_volume_grants
from federation.models import Cluster, GpuModel, Node
from inference.actions.budgets import override_budget
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.actions.services import create_service
from portal.live.routing import routes as socket_routes
from scheduling.actions.quotas import override_quota, set_quota
from scheduling.actions.reserving import book_maintenance, book_reservation
from scheduling.actions.sharing import share_out
from tenants.actions.institutions import affiliate, create_institution
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.actions.tokens import create_token
from tenants.models import ChangeRequest, Tenant, User
from tests.support.calls import book_call
from tests.support.pages import body, record_usage, signed_in, socket, start, visitor

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
OPERATOR = "localhost"
# In every name and text of the victim's that a request has no need to send.
SECRET = "confidential"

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
AREAS = [
    import_module(f"tests.support.victims.{area}")
    for area in ["identity", "approvals", "notebooks", "files", "integrators", "people"]
]
PUBLIC = PUBLIC.union(*(area.PUBLIC for area in AREAS))
PUBLIC_AT_THE_OPERATOR = PUBLIC | {"home"}
OWN_ACCOUNT = (
    "/accounts/password/change/",
    "/accounts/reauthenticate/",
    "/accounts/2fa/",
    "/accounts/security/",
)
CLUSTER_ROUTES = ("detail", "cordon", "drain", "reopen", "remove")
# Their parameters name nothing that belongs to a tenant.
SHARED_OBJECTS = {"account_reset_password_from_key", *(f"api:cluster-{verb}" for verb in CLUSTER_ROUTES)}
SHARED_OBJECTS |= {
    "api:gpu-model-detail",
    "api:link-detail",
    "api:maintenance-detail",
    "api:maintenance-cancel",
}
SHARED_OBJECTS = SHARED_OBJECTS.union(*(area.SHARED_OBJECTS for area in AREAS))
STAFF_OBJECTS = ("api:request-", *(prefix for area in AREAS for prefix in area.STAFF_OBJECTS))


@dataclass(frozen=True)
class Route:
    name: str
    template: str
    parameters: tuple[str, ...]

    @property
    def admin(self):
        return self.template.startswith("/admin/")

    @property
    def api(self):
        return self.template.startswith("/api/")

    @property
    def names_an_object(self):
        return bool(self.parameters) and self.name not in SHARED_OBJECTS


def walk(patterns, prefix="", namespace=""):
    for entry in patterns:
        regex = prefix + entry.pattern.regex.pattern.removeprefix("^")
        if hasattr(entry, "url_patterns"):
            inner = f"{namespace}{entry.namespace}:" if entry.namespace else namespace
            yield from walk(entry.url_patterns, regex, inner)
        else:
            for template, parameters in normalize(regex):
                yield Route(f"{namespace}{entry.name}", f"/{template}", tuple(parameters))


@cache
def api_schema():
    return SchemaGenerator().get_schema(public=True)


class Scene:
    """A victim with one of everything, and an intruder who holds every role in a tenant of their own."""

    def __init__(self, world):
        self.world = world
        self.victim = victim = world.customer("victim", reference=f"{SECRET}-contract", reserved={"h100": 8})
        self.intruder = world.customer("intruder")
        self.intruder.owner.user.set_password("whoever has a session has one")
        self.intruder.owner.user.save()
        owner = victim.owner
        with scopes_disabled():
            self.project = create_project(owner, victim.tenant, "coveted", f"{SECRET} project", SECRET)
            set_role(owner, self.project, owner.user.email, "admin")
            set_role(owner, self.project, victim.billing.user.email, "viewer")
            set_role(owner, self.project, f"{SECRET}@victim.example", "member")
            set_role(world.staff, self.intruder.project, self.intruder.owner.user.email, "admin")
            self.token, _ = create_token(owner, owner.user, victim.tenant, name=f"{SECRET} token")
            self.workload = victim.submit(owner, self.project, name=f"{SECRET} run", command=f"echo {SECRET}")
            start(self.workload, "hq-h100-1", [0])
            record_usage(self.project, 60, workload=self.workload.pk, user=f"{SECRET}@victim.example")
            self.institution = create_institution(owner, victim.tenant, "faculty", f"{SECRET} faculty")
            affiliate(owner, self.institution, victim.billing.user.email)
            self.volume = create_volume(world.staff, "hoard", kind="nfs", path=f"/{SECRET}", clusters=["hq"])
            public = create_volume(
                world.staff, "commons", kind="nfs", path="/commons", source=SECRET, public=True
            )
            for volume in (self.volume, public):
                set_volume_grants(world.staff, volume, [self.project])
            self.reservation = book_reservation(
                owner,
                self.project,
                gpus=8,
                gpu_model="l40s",
                ends=timezone.now() + timedelta(days=2),
                name=f"{SECRET} booking",
            )
            later = timezone.now() + timedelta(days=2)
            self.quota, _ = set_quota(world.staff, self.project, 16)
            override_quota(world.staff, self.quota, 32, later, SECRET)
            share_out()
            hq = Cluster.objects.get(name="hq")
            self.maintenance = book_maintenance(
                world.staff, hq, nodes="hq-a100-1", ends=later, reason="Repairs"
            )
            self.link = link_between(*Cluster.objects.all())
            self.gpu_model = GpuModel.objects.get_or_create(cluster=self.link.one, name="h100")[0]
            self.model = create_model(owner, "treasure", project=self.project, source=f"{SECRET}/weights")
            self.service = create_service(owner, self.project, "steward", command=f"echo {SECRET}")
            self.key, _ = create_key(owner, self.project, name=f"{SECRET} key")
            self.call = book_call(self.key, self.model)
            override_budget(world.staff, self.project, "day", 1000, SECRET)
            self.change = ChangeRequest.objects.filter(tenant=victim.tenant).first()
        Node.objects.filter(name="hq-h100-2").update(state="draining", reason=f"{SECRET} repair")
        self.identifiers = [victim.slug, self.project.slug, self.workload.pk, self.token.hint]
        self.identifiers.append(self.reservation.pk)
        self.identifiers += [self.model.name, self.service.name, self.key.hint, self.call]
        with scopes_disabled():
            self.furnished = {name: value for area in AREAS for name, value in area.furnish(self).items()}

    @cached_property
    def _victims_sql(self):
        """Built once, because it is run after every request that writes."""
        people = User.objects.filter(email__endswith="@victim.example")
        scoped = [
            m for m in apps.get_models() if isinstance(m._default_manager.get_queryset(), DisabledQuerySet)
        ]
        with scope(tenant=self.victim.tenant):
            queries = [Tenant.objects.filter(slug="victim"), people, people.values_list("pk", "groups")]
            queries += [model._default_manager.order_by() for model in scoped]
            parts = [query.query.sql_with_params() for query in queries]
        sql = " UNION ALL ".join(
            f"SELECT {n}, found::text FROM ({part}) AS found" for n, (part, _) in enumerate(parts)
        )
        return sql, [value for _, values in parts for value in values]

    def victims_rows(self):
        with connection.cursor() as cursor:
            cursor.execute(*self._victims_sql)
            return sorted(cursor.fetchall())

    def parameter(self, route, name):
        """A parameter is known by its own name, or by the collection that it follows in the URL."""
        collection = route.template.partition(f"/%({name})s")[0].rpartition("/")[2]
        if route.admin and name == "object_id" and collection != "%(content_type_id)s":
            with scope(tenant=self.victim.tenant):
                rows = apps.get_model(route.template.split("/")[2], collection)._default_manager
                return rows.order_by("pk").values_list("pk", flat=True).first() or 1
        by_collection = {
            "budgets": self.project.slug,
            "calls": self.call,
            "clusters": "hq",
            "contracts": self.victim.contract.pk,
            "gpu-models": self.gpu_model.pk,
            "hosted-services": self.service.pk,
            "institutions": self.institution.slug,
            "keys": self.key.pk,
            "links": self.link.pk,
            "maintenance": self.maintenance.pk,
            "members": self.victim.billing.user.email,
            "models": self.model.pk,
            "projects": self.project.slug,
            "quotas": self.quota.pk,
            "requests": self.change.pk,
            "reservations": self.reservation.pk,
            "services": self.service.pk,
            "tenants": self.victim.slug,
            "tokens": self.token.pk,
            "volumes": self.volume.name,
            "workloads": self.workload.pk,
        }
        by_collection |= self.furnished
        if name in self.furnished:
            return self.furnished[name]
        by_name = {"uidb36": "1", "key": "wrong", "app_label": "tenants", "url": "nothing/"}
        by_name |= {"content_type_id": 1, "object_id": 1} if route.admin else {}
        if name not in by_name and collection not in by_collection:
            pytest.fail(
                f"{route.template} has a parameter, {name}, that this test can't fill in. "
                "Give the victim such an object in Scene.__init__, with SECRET in its name, "
                f"and add {collection!r} to by_collection in Scene.parameter. "
                "If no tenant owns it, also add the route to SHARED_OBJECTS."
            )
        return by_name[name] if name in by_name else by_collection[collection]

    def url(self, route):
        return route.template % {name: self.parameter(route, name) for name in route.parameters}

    def harmless_fields(self, customer, method):
        """Enough to get past every form's and serializer's checks, to where tenancy is decided."""
        if method == "GET":  # any more would be a filter, and might hide a leak
            return {
                "from": "2020-01-01",
                "to": "2090-01-01",
                "format": "csv",
                "ends": "2090-01-01",
                "path": "x",
            }
        return {
            **{name: value for area in AREAS for name, value in area.FIELDS.items()},
            "name": "x",
            "slug": "x",
            "reason": "x",
            "reference": "x",
            "color": "#000000",
            "days": 1,
            "gbps": 1,
            "gpus": 1,
            "amount": 1,
            "units": 1,
            "model": "x",
            "expires_at": str(timezone.now() + timedelta(days=1)),
            "gpu_model": "h100",
            "cluster": "hq",
            "path": "/x",
            "email": f"viewer@{customer.slug}.example",
            "role": "member",
            "currency": "EUR",
            "project": "main",
            "tenant": customer.slug,
            "source": "command",
            "command": "true",
            "starts": "2080-01-01",
            "ends": "2081-01-01",
        }

    def aimed_fields(self):
        """One at a time, so that one field's refusal doesn't hide that the next is unguarded."""
        return [
            {"tenant": self.victim.slug},
            {"tenant": self.victim.slug, "user": self.victim.owner.user.email},
            {"user": self.victim.owner.user.email},
            {"project": self.project.slug},
            {"project": f"{self.victim.slug}/{self.project.slug}"},
            {"dependency": f"afterok:{self.workload.pk}"},
            {"dependency": f"afterok:{self.workload.slurm_job_id}"},
            {"reservation": self.reservation.pk},
            {"model": self.model.name},
            {"q": self.workload.pk},
            {"email": self.victim.billing.user.email, "remove": "1"},
        ]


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
    ("who", "host"),
    [
        ("intruder", "intruder.localhost"),
        ("intruder", "victim.localhost"),
        ("intruder", OPERATOR),
        ("nobody", "victim.localhost"),
        ("nobody", OPERATOR),
    ],
)
def test_no_route_gives_a_stranger_anything_of_a_tenants(scene, routes, who, host):
    caller = Caller(scene, host, scene.intruder.owner if who == "intruder" else None)
    faults = []
    for route in routes:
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
