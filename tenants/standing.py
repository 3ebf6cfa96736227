"""Whether a tenant may start new work, and on what terms."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from tenants.models import Contract, Tenant


@dataclass(frozen=True, slots=True)
class Standing:
    status: str  # active, suspended, offboarded, or expired when no contract is in force
    burst: int
    priority: int

    @property
    def closed_because(self) -> str:
        """Why no work may start, or nothing if it may."""
        return {
            "suspended": "The tenant is suspended, so no new work starts.",
            "offboarded": "The tenant has been offboarded.",
            "expired": "The tenant has no contract in force, so no new work starts.",
        }.get(self.status, "")


def standings(tenants: Iterable[Tenant], now: datetime) -> dict[int, Standing]:
    """Each tenant's standing, by its id."""
    tenants = list(tenants)
    in_force = defaultdict(list)
    for contract in Contract.objects.filter(tenant__in=tenants, starts__lte=now, ends__gt=now):
        in_force[contract.tenant_id].append(contract)
    return {tenant.pk: _standing(tenant, in_force[tenant.pk]) for tenant in tenants}


def standing(tenant: Tenant, now: datetime) -> Standing:
    return standings([tenant], now)[tenant.pk]


def _standing(tenant: Tenant, contracts: list[Contract]) -> Standing:
    expired = tenant.state == Tenant.State.ACTIVE and not contracts
    return Standing(
        status="expired" if expired else str(tenant.state),
        burst=sum(contract.burst for contract in contracts),
        priority=max((contract.priority for contract in contracts), default=0),
    )
