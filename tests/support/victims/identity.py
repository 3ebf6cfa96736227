"""What the walk over all routes needs to know of federated sign-in."""

from tenants.identity.providers import create_provider
from tenants.identity.rules import Rule, add_rule
from tenants.models.identities import Identity
from tests.support.provider import NOBODY_LISTENS

# Whoever signs in meets these, and they name a provider by a slug that is looked up in the host's tenant.
PUBLIC = SHARED_OBJECTS = {"provider-start", "provider-callback", "provider-confirm", "provider-webhook"}
STAFF_OBJECTS = ()
FIELDS = {"issuer": NOBODY_LISTENS, "client_id": "x", "value": "x", "admits": "everyone"}


def furnish(scene):
    """Give the victim one of everything. Returns each URL parameter's value, by its collection or name."""
    provider = create_provider(
        scene.world.staff,
        scene.victim.tenant,
        "campus",
        name="confidential sign-in",
        issuer=f"{NOBODY_LISTENS}/confidential",
        client_id="confidential",
        enabled=False,  # or its name would be on the sign-in page, as it is meant to be
    )
    rule = add_rule(scene.victim.owner, provider, Rule(value="confidential", project=scene.project.slug))
    identity = Identity.objects.create(
        provider=provider, subject="confidential", user=scene.victim.viewer.user, confirmed=True
    )
    return {"providers": provider.pk, "rule_id": rule.pk, "identities": identity.pk}
