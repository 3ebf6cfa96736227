"""Open attempts as plain rows. A large fleet has thousands, too many to build models of."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from scheduling.models import Attempt
from scheduling.models.workloads import counted_tier
from tenants.tiers import Tier

OF_WORKLOAD = ("project_id", "user_id", "tier", "minutes", "restart", "cancelled_by")


class Job(NamedTuple):
    """What limits need to know of an attempt and its workload. The names are those of the models' fields."""

    pk: int
    workload_id: str
    cluster_id: int
    gpu_model: str
    partition: str
    reservation: str
    unix_user: str
    state: str
    reason: str
    started_at: datetime | None
    evicted: str
    gpus: int
    units: int
    waiting: int
    gpus_held: int
    units_held: int
    aside: str
    relieves_id: int | None

    tenant_id: int
    project_id: int
    user_id: int | None
    tier: str
    minutes: int | None
    restart: str
    cancelled_by: str

    @property
    def counted_tier(self) -> Tier:
        return counted_tier(self.tier)


PATHS = {name: f"workload__{name}" for name in OF_WORKLOAD} | {"tenant_id": "workload__project__tenant_id"}


def jobs_of(attempts: QuerySet[Attempt]) -> list[Job]:
    return list(map(Job._make, attempts.values_list(*(PATHS.get(name, name) for name in Job._fields))))
