"""The staff's pages for work, and for whatever needs both a tenant and the fleet."""

from scheduling.admin import clusters, contracts, tenants, tiers, workloads

__all__ = ["clusters", "contracts", "tenants", "tiers", "workloads"]
