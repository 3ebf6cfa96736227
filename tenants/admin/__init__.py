"""The staff's pages for tenants and people. `scheduling.admin` adds what also needs the fleet."""

from tenants.admin import (
    audit,
    identities,
    institutions,
    members,
    projects,
    providers,
    requests,
    ssh_keys,
    tokens,
    usage,
    users,
    webhooks,
)

__all__ = [
    "audit",
    "identities",
    "institutions",
    "members",
    "projects",
    "providers",
    "requests",
    "ssh_keys",
    "tokens",
    "usage",
    "users",
    "webhooks",
]
