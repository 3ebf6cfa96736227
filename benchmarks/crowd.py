"""Filling a sandbox's database with tenants and their history. Django has to be set up first."""

import random
from datetime import UTC, datetime, timedelta

from django.db import connection, transaction
from django.utils import timezone

from federation.models import Cluster
from inference.actions.keys import create_key
from scheduling.actions.contracts import sign_contract
from scheduling.actions.quotas import set_quota
from scheduling.models import Attempt, Workload
from tenants.access import Actor
from tenants.actions.contracts import Terms
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.actions.tenants import create_tenant
from tenants.actions.tokens import create_token
from tenants.models import AuditEntry, Project, Tenant, UsageRow, User

RULE = Actor(rule="the benchmark")
TERMS = Terms(
    reference="B",
    starts=datetime(2020, 1, 1, tzinfo=UTC),
    ends=datetime(2090, 1, 1, tzinfo=UTC),
    currency="EUR",
    burst=8,
)
LARGEST = "largest"
OWNER = "owner@largest.example"
HISTORY = timedelta(days=90)


def _project(tenant: Tenant, slug: str, members: int) -> Project:
    project = create_project(RULE, tenant, slug, slug.title())
    for n in range(members):
        set_role(RULE, project, f"{slug}-{n}@{tenant.slug}.example", "member")
    return project


def _tenant(slug: str) -> Tenant:
    tenant = create_tenant(RULE, slug, slug.title())
    sign_contract(RULE, tenant, TERMS)
    set_role(RULE, tenant, f"owner@{slug}.example", "owner")
    return tenant


def _history(draw: random.Random, project: Project, count: int) -> None:
    """Ended workloads, each with its attempt, its row in the ledger and its entry in the audit log."""
    now, clusters, tenant = timezone.now(), list(Cluster.objects.all()), project.tenant
    users = [membership.user for membership in project.memberships.select_related("user")]
    workloads, attempts, usage, entries = [], [], [], []
    for _ in range(count):
        seconds, gpus, user = draw.randint(60, 20_000), draw.choice((1, 1, 2, 4, 8)), draw.choice(users)
        end = now - draw.random() * HISTORY
        start, cluster = end - timedelta(seconds=seconds), draw.choice(clusters)
        ran = {"cluster": cluster, "gpus": gpus, "gpu_model": "h100", "started_at": start, "ended_at": end}
        ran["state"] = draw.choice(("succeeded",) * 8 + ("failed", "cancelled"))
        tier, name = draw.choice(("flexible", "reclaimable")), f"run-{draw.randrange(10**6)}"
        workload = Workload(project=project, user=user, name=name, tier=tier, **ran)
        workloads.append(workload)
        attempts.append(Attempt(workload=workload, number=1, **ran))
        entries.append(
            AuditEntry(actor=user.email, tenant=tenant, action="workload.submit", subject=workload.pk)
        )
        usage.append(
            UsageRow(
                **dict.fromkeys(("key", "source", "workload"), workload.pk),
                tenant=tenant,
                project=project.slug,
                user=user.email,
                cluster=cluster.name,
                tier=tier,
                gpu_model="h100",
                meter="gpu_seconds",
                quantity=gpus * seconds,
                start=start,
                end=end,
            )
        )
    Workload.objects.bulk_create(workloads)
    Attempt.objects.bulk_create(attempts)
    UsageRow.objects.bulk_create(usage)
    AuditEntry.objects.bulk_create(entries)


def add_a_tenth(number: int, tenants: int, workloads: int) -> None:
    """Of everything. The largest tenant, whose pages are measured, gets a tenth of each tenth's workloads."""
    draw = random.Random(number)
    with transaction.atomic():
        largest = Tenant.objects.filter(slug=LARGEST).first() or _tenant(LARGEST)
        owner = Actor(User.objects.get(email=OWNER), largest)
        for n in range(5):
            project = _project(largest, f"p{number}-{n}", members=10)
            set_role(RULE, project, OWNER, "admin")
            set_quota(RULE, project, 8)
            create_key(owner, project)
            create_token(owner, User.objects.get(email=OWNER), largest)
            _history(draw, project, workloads // 500)
    others = tenants // 10 - (number == 0)
    for n in range(others):
        with transaction.atomic():
            _history(
                draw, _project(_tenant(f"t{number}-{n}"), "main", members=3), workloads * 9 // 100 // others
            )


def settle() -> None:
    """As autovacuum would have done by the time that a site is this large."""
    with connection.cursor() as cursor:
        cursor.execute("UPDATE scheduling_workload SET created_at = started_at WHERE started_at < created_at")
        cursor.execute("VACUUM ANALYZE")
