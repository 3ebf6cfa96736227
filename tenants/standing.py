"""Whether a tenant, or one of its projects, may start new work, and on what terms."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from tenants.models import Contract, Halt, Project, Tenant


@dataclass(frozen=True, slots=True)
class Standing:
    status: str  # active, suspended, offboarded, or expired when no contract is in force
    burst: int
    priority: int
    term_over: bool = False  # of one project
    halts: Mapping[int | None, str] = field(default_factory=dict)  # by project, and under None its own

    def of_project(self, project: Project, now: datetime) -> "Standing":
        if not (self.halts or project.expired_by(now)):
            return self
        halt = self.halted_because or self.halts.get(project.pk, "")
        return replace(self, term_over=project.expired_by(now), halts={None: halt})

    @property
    def halted_because(self) -> str:
        """It has spent what it may. That stops nothing that runs, and locks nobody out of a login node."""
        return self.halts.get(None, "")

    @property
    def closed_because(self) -> str:
        """Why no work may start, or nothing if it may."""
        return self.barred_because or self.halted_because

    @property
    def barred_because(self) -> str:
        return {
            "suspended": "The tenant is suspended, so no new work starts.",
            "offboarded": "The tenant has been offboarded.",
            "expired": "The tenant has no contract in force, so no new work starts.",
        }.get(self.status, "The project has expired, so no new work starts." if self.term_over else "")


def standings(tenants: Iterable[Tenant], now: datetime) -> dict[int, Standing]:
    """Each tenant's standing, by its id."""
    tenants = list(tenants)
    in_force = defaultdict(list)
    for contract in Contract.objects.filter(tenant__in=tenants, starts__lte=now, ends__gt=now):
        in_force[contract.tenant_id].append(contract)
    found = {tenant.pk: _standing(tenant, in_force[tenant.pk]) for tenant in tenants}
    halts = Halt.objects.filter(tenant__in=tenants, until__gt=now)
    for pk, project, reason in halts.values_list("tenant", "project", "reason"):
        found[pk] = replace(found[pk], halts={**found[pk].halts, project: reason})
    return found


def standing(tenant: Tenant, now: datetime) -> Standing:
    return standings([tenant], now)[tenant.pk]


def standing_under(tenant: Tenant, contracts: Iterable[Contract], moment: datetime) -> Standing:
    """From contracts that have been read already, which may be other tenants' too."""
    return _standing(
        tenant, [c for c in contracts if c.tenant_id == tenant.pk and c.starts <= moment < c.ends]
    )


def _standing(tenant: Tenant, contracts: list[Contract]) -> Standing:
    expired = tenant.state == Tenant.State.ACTIVE and not contracts
    return Standing(
        status="expired" if expired else str(tenant.state),
        burst=sum(contract.burst for contract in contracts),
        priority=max((contract.priority for contract in contracts), default=0),
    )
