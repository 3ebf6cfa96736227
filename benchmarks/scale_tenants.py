"""The tenants of the benchmark of scale, and the work that they bring. Django has to be set up first."""

import random
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

from django.db import transaction
from django.utils import timezone

from benchmarks.scale_slurm import JOB_NAME, MODELS
from billing.actions.allowances import set_cap
from inference.actions.endpoints import create_model
from scheduling.actions.contracts import sign_contract
from scheduling.actions.drafting import Drafter
from scheduling.actions.quotas import set_quota
from scheduling.models import Workload
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.actions.contracts import Rate, Reserve, Terms
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.actions.tenants import announcing_once, create_tenant
from tenants.models import Project, User
from tenants.tiers import Tier

RULE = Actor(rule="the benchmark")
MEMBERS = 3
TENANTS_A_MODEL = 5
JOB_GPUS = (1, 1, 1, 1, 2, 2, 2, 4, 8)
CONFIG = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}

Member = tuple[Actor, Project]


@transaction.atomic
def add_tenant(number: int) -> Member:
    """With a commitment, a burst ceiling, both kinds of quota and a spending cap."""
    tenant = create_tenant(RULE, f"t{number}", f"Tenant {number}")
    with announcing_once(RULE, tenant, "It is new"):
        project = create_project(RULE, tenant, "main", "Main")
        for n in range(MEMBERS):
            user = User.objects.create(email=f"member-{n}@{tenant.slug}.example", unix_name=f"t{number}-{n}")
            set_role(RULE, project, user.email, "member")
        terms = Terms(
            reference="B",
            starts=datetime(2020, 1, 1, tzinfo=UTC),
            ends=datetime(2090, 1, 1, tzinfo=UTC),
            currency="EUR",
            burst=64,
            reserved=(Reserve(MODELS[number % len(MODELS)], 4),),
            prices=tuple(Rate("default", tier, Decimal(2)) for tier in Tier),
        )
        sign_contract(RULE, tenant, terms)
        set_quota(RULE, tenant, 96)
        set_quota(RULE, project, 100_000, per="month")
        set_cap(RULE, tenant, Decimal(1_000_000))
    return Actor(user, tenant), project


def add_models(members: Sequence[Member]) -> None:
    for _, project in members[::TENANTS_A_MODEL]:
        name = f"chat-{project.tenant.slug}"
        create_model(RULE, name, project=project, source="bench/chat", config=CONFIG, min_replicas=1)


def job(draw: random.Random) -> Submission:
    gpus, hours = draw.choice(JOB_GPUS), draw.choice((2, 4, 12))
    return Submission(command="true", name=JOB_NAME, gpus=gpus, nodes=1, time=f"{hours}:00:00")


def bring_jobs(draw: random.Random, members: Sequence[Member], jobs: int) -> None:
    """Into the global queue, as submissions behind a long one go, but on one look at the fleet for all."""
    queue = Queue(Fleet(timezone.now()), [project for _, project in members], global_queue=False)
    drafter, workloads = Drafter(RULE, queue), []
    for drafter.actor, project in draw.choices(members, k=jobs):
        draft = drafter.draft(project, job(draw))
        assert not draft.refusal, draft.refusal
        workloads.append(draft.workload)
    Workload.objects.bulk_create(workloads, batch_size=500)
