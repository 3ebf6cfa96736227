"""Tenants, people and workloads for tests, made through the real actions."""

from datetime import UTC, datetime

from django.utils import timezone
from django_scopes import scopes_disabled
from rest_framework.test import APIClient

from federation.models import Cluster, GpuModel, Node
from scheduling.actions.contracts import sign_contract
from scheduling.actions.submitting import submit_workload
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.actions.contracts import Reserve, Terms
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.actions.tenants import create_tenant
from tenants.actions.tokens import create_token
from tenants.models import Project, User

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
FAR_OFF = datetime(2090, 1, 1, tzinfo=UTC)


def add_cluster(name, nodes_by_model, **fields):
    """Rows only, as discovery would have written them. A node has 8 GPUs, or none if its model is ""."""
    cluster = Cluster.objects.create(
        name=name, secret=name, **{"state": "online", "last_seen_at": timezone.now()} | fields
    )
    Node.objects.bulk_create(
        Node(
            cluster=cluster,
            name=f"{name}-{model or 'cpu'}-{number}",
            state="up",
            cpus=64,
            memory_mb=512000,
            gpus=8 if model else 0,
            gpu_model=model,
            features=[model] if model else [],
        )
        for model, count in nodes_by_model.items()
        for number in range(1, count + 1)
    )
    GpuModel.objects.bulk_create(GpuModel(cluster=cluster, name=model) for model in nodes_by_model if model)
    return cluster


def terms(reference="C-1", *, reserved=None, starts=LONG_AGO, ends=FAR_OFF, **rest):
    lines = tuple(Reserve(model, gpus) for model, gpus in (reserved or {}).items())
    return Terms(reference=reference, starts=starts, ends=ends, currency="EUR", reserved=lines, **rest)


class Customer:
    """A tenant with the project `main`, and one actor for each role: `owner`, `billing`, `admin`, `member`
    and `viewer`, whose addresses are ROLE@SLUG.example."""

    def __init__(self, staff, slug, contract):
        self.slug = slug
        self.tenant = create_tenant(staff, slug, f"{slug.title()} Inc")
        self.contract = contract and sign_contract(staff, self.tenant, contract)
        self.project = create_project(staff, self.tenant, "main", "Main")
        for role in ("owner", "billing", "admin", "member", "viewer"):
            email = f"{role}@{slug}.example"
            set_role(staff, self.tenant if role in ("owner", "billing") else self.project, email, role)
            setattr(self, role, Actor(User.objects.get(email=email), self.tenant))
        self.host = f"{slug}.localhost"
        self.account = self.project.slurm_account

    def submit(self, by=None, project: Project | None = None, **fields):
        """A one-GPU `sleep`, unless the fields say otherwise."""
        actor = by or self.member
        if "script" not in fields:
            fields = {"command": "sleep 600", "gpus": 1} | fields
        with actor.scope():
            return submit_workload(actor, project or self.project, Submission(**fields))


class World:
    def __init__(self):
        self.staff = Actor(User.objects.create(email="staff@operator.example", is_superuser=True))

    def customer(self, slug, *, contract=True, burst=8, **terms_fields):
        with scopes_disabled():
            return Customer(self.staff, slug, terms(burst=burst, **terms_fields) if contract else None)

    def token(self, actor):
        with actor.scope():
            return create_token(actor, actor.user, actor.tenant)[1]

    def api(self, actor):
        """A client that sends JSON and the actor's token. Paths begin with /api/v1/."""
        client = APIClient(headers={"Host": "localhost", "Authorization": f"Bearer {self.token(actor)}"})
        client.default_format = "json"
        return client
