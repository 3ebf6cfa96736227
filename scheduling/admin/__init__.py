"""The staff's pages for work, and for whatever needs both a tenant and the fleet."""

from scheduling.admin import (
    clusters,
    contracts,
    deployments,
    health,
    idling,
    loans,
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
    "deployments",
    "health",
    "idling",
    "loans",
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
