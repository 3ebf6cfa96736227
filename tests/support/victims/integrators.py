"""What the walk over all routes needs to know of webhooks."""

from tenants.actions.webhooks import create_webhook, ping_webhook

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ()
FIELDS = {"url": "https://hooks.invalid/"}


def furnish(scene):
    owner = scene.victim.owner
    webhook, _ = create_webhook(
        owner, scene.victim.tenant, "https://confidential.invalid/", events=["none.*"]
    )
    return {"webhooks": webhook.pk, "deliveries": ping_webhook(owner, webhook).pk}
