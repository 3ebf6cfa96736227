"""Every route that the project has, and a tenant with one of everything to try them on."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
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
from scheduling.actions.quotas import override_quota, set_quota
from scheduling.actions.reserving import book_maintenance, book_reservation
from scheduling.actions.sharing import share_out
from tenants.actions.institutions import affiliate, create_institution
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.actions.tokens import create_token
from tenants.models import ChangeRequest, Tenant, User
from tests.support.calls import book_call
from tests.support.pages import record_usage, start

# In every name and text of the victim's that a request has no need to send.
SECRET = "confidential"

AREAS = [
    import_module(f"tests.support.victims.{area}")
    for area in [
        "exports",
        "health",
        "history",
        "machines",
        "identity",
        "approvals",
        "notebooks",
        "files",
        "integrators",
        "people",
        "levels",
        "invoices",
        "moves",
        "readings",
        "power",
        "loans",
        "deployments",
        "personal_data",
    ]
]
CLUSTER_ROUTES = ("detail", "cordon", "drain", "reopen", "remove", "plan", "manage")
# Their parameters name nothing that belongs to a tenant.
SHARED_OBJECTS = {"account_reset_password_from_key", *(f"api:cluster-{verb}" for verb in CLUSTER_ROUTES)}
SHARED_OBJECTS |= {
    "api:gpu-model-detail",
    "api:link-detail",
    "api:maintenance-detail",
    "api:maintenance-cancel",
}
SHARED_OBJECTS = SHARED_OBJECTS.union(*(area.SHARED_OBJECTS for area in AREAS))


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
            "to": "hq",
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
