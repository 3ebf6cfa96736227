"""Registering the sandbox's own provider for a demonstration tenant."""

import os

from tenants.access import Actor
from tenants.identity.providers import create_provider, update_provider
from tenants.identity.rules import Rule, add_rule
from tenants.models import AuditEntry, Project, Tenant
from tenants.models.identities import Provider

TENANT, SLUG, PROJECT = "northfield", "campus", "climate"
ACTION = "provider.create"


def register_sandbox_provider(actor: Actor) -> None:
    """Once, so that what someone has changed or deleted stays so. Its port may differ on each start."""
    issuer = os.environ.get("MOORAGE_SANDBOX_ISSUER", "")
    tenant = Tenant.objects.filter(slug=TENANT).exclude(state=Tenant.State.OFFBOARDED).first()
    if not issuer or tenant is None:
        return
    if provider := Provider.objects.filter(tenant=tenant, slug=SLUG).first():
        if provider.client_id == "sandbox":
            update_provider(actor, provider, issuer=issuer, moved_from=provider.issuer)
    elif not AuditEntry.objects.filter(tenant=tenant, action=ACTION, subject=f"{TENANT}/{SLUG}").exists():
        provider = create_provider(
            actor,
            tenant,
            SLUG,
            issuer=issuer,
            client_id="sandbox",
            client_secret="it takes any secret",
            domains=["northfield.example"],
        )
        if Project.objects.filter(tenant=tenant, slug=PROJECT).exists():
            add_rule(actor, provider, Rule(value=PROJECT, project=PROJECT))
