"""The staff's pages for work, and for whatever needs both a tenant and the fleet."""

from scheduling.admin import (
    clusters,
    contracts,
    health,
    idling,
    machines,
    moves,
    power,
    quotas,
    reservations,
    tenants,
    tiers,
    weights,
    workloads,
)

__all__ = [
    "clusters",
    "contracts",
    "health",
    "idling",
    "machines",
    "moves",
    "power",
    "quotas",
    "reservations",
    "tenants",
    "tiers",
    "weights",
    "workloads",
]
