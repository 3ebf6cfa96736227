import re
import secrets
from base64 import b64encode
from collections.abc import Sequence

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from tenants import sealing
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import lock_tenant
from tenants.errors import Conflict, Refused
from tenants.models import Tenant
from tenants.models.webhooks import Delivery, Webhook
from tenants.webhooks.addresses import check_url
from tenants.webhooks.events import Event, deliveries_of
from tenants.webhooks.posting import SECRET_PREFIX

MOST_WEBHOOKS, MOST_PATTERNS = 10, 50
PATTERN = re.compile(r"\*|[a-z_]{1,30}\.(\*|[a-z_]{1,30})")


def visible_webhooks(actor: Actor) -> QuerySet[Webhook]:
    webhooks = Webhook.objects.select_related("tenant")
    if actor.is_staff:
        return webhooks
    actor.require("manage_tenant", actor.member_of)
    return webhooks.filter(tenant=actor.tenant)


def _authorise(actor: Actor, tenant: Tenant | None) -> None:
    if tenant is None:
        actor.require_staff()
    else:
        actor.require("manage_tenant", tenant)
        lock_tenant(tenant)


def _assign(
    actor: Actor,
    webhook: Webhook,
    url: str | None = None,
    events: Sequence[str] | None = None,
    enabled: bool | None = None,
    allow_private: bool | None = None,
) -> dict[str, list[str]]:
    if allow_private and not webhook.allow_private:
        actor.require_staff()
    if url is not None:
        check_url(url)
        if url != webhook.url and not actor.is_staff:
            allow_private = False
    if events is not None:
        events = sorted(set(events))
        if len(events) > MOST_PATTERNS:
            raise Refused(f"Name at most {MOST_PATTERNS} kinds of event.", "events")
        for pattern in events:
            if not PATTERN.fullmatch(pattern):
                raise Refused(f"{pattern[:60]!r} is not like workload.ended or workload.*.", "events")
    host = webhook.host
    changed = audit.assign(
        webhook, {"url": url, "events": events, "enabled": enabled, "allow_private": allow_private}
    )
    if changed.keys() & {"url", "enabled", "allow_private"}:
        webhook.failing_since = None
    return changed | ({"url": [host, webhook.host]} if "url" in changed else {})


def _new_secret(webhook: Webhook) -> str:
    secret = SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()
    webhook.sealed_secret = sealing.seal(secret)
    return secret


@transaction.atomic
def create_webhook(
    actor: Actor, tenant: Tenant | None, url: str, *, events: Sequence[str] = (), allow_private: bool = False
) -> tuple[Webhook, str]:
    """Returns the row, and the secret, which isn't shown again."""
    _authorise(actor, tenant)
    if Webhook.objects.filter(tenant=tenant).count() >= MOST_WEBHOOKS:
        raise Conflict(f"There are already {MOST_WEBHOOKS} webhooks. Delete one.")
    webhook = Webhook(tenant=tenant)
    changed, secret = _assign(actor, webhook, url, events, True, allow_private), _new_secret(webhook)
    webhook.save()
    audit.record(actor, "webhook.create", webhook, tenant, **changed)
    return webhook, secret


def _lock(actor: Actor, webhook: Webhook) -> None:
    _authorise(actor, webhook.tenant)
    try:
        webhook.refresh_from_db(from_queryset=Webhook.objects.select_for_update(no_key=True))
    except Webhook.DoesNotExist:
        raise Conflict("The webhook has been deleted.") from None


@transaction.atomic
def update_webhook(
    actor: Actor,
    webhook: Webhook,
    *,
    url: str | None = None,
    events: Sequence[str] | None = None,
    enabled: bool | None = None,
    allow_private: bool | None = None,
) -> None:
    _lock(actor, webhook)
    if changed := _assign(actor, webhook, url, events, enabled, allow_private):
        webhook.save()
        webhook.deliveries.filter(state=Delivery.State.PENDING).update(due_at=timezone.now())
        audit.record(actor, "webhook.update", webhook, webhook.tenant, **changed)


@transaction.atomic
def renew_secret(actor: Actor, webhook: Webhook) -> str:
    _lock(actor, webhook)
    secret = _new_secret(webhook)
    webhook.save(update_fields=["sealed_secret"])
    audit.record(actor, "webhook.renew", webhook, webhook.tenant)
    return secret


@transaction.atomic
def delete_webhook(actor: Actor, webhook: Webhook) -> None:
    _lock(actor, webhook)
    audit.record(actor, "webhook.delete", webhook, webhook.tenant)
    list(Webhook.objects.select_for_update().filter(pk=webhook.pk))  # waits for events that are being queued
    webhook.delete()


def _require_enabled(actor: Actor, webhook: Webhook) -> None:
    _lock(actor, webhook)
    if not webhook.enabled:
        raise Conflict("The webhook is off. Turn it on first.")


@transaction.atomic
def ping_webhook(actor: Actor, webhook: Webhook) -> Delivery:
    _require_enabled(actor, webhook)
    (delivery,) = deliveries_of(Event("webhook.ping", webhook.tenant, {"actor": str(actor)}), [webhook])
    delivery.save()
    return delivery


@transaction.atomic
def deliver_again(actor: Actor, delivery: Delivery) -> None:
    _require_enabled(actor, delivery.webhook)
    delivery.state, delivery.tries, delivery.due_at = Delivery.State.PENDING, 0, timezone.now()
    delivery.save(update_fields=["state", "tries", "due_at"])
