"""The staff's pages for tenants and people. `scheduling.admin` adds what also needs the fleet."""

from tenants.admin import audit, institutions, members, projects, requests, tokens, usage, users, webhooks

__all__ = ["audit", "institutions", "members", "projects", "requests", "tokens", "usage", "users", "webhooks"]
