"""An event is queued in the transaction that causes it, so none is lost and none is false."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from django.core.serializers.json import DjangoJSONEncoder
from django.db import connection
from django.db.models import Q
from django.utils import timezone
from django_scopes import scopes_disabled

from tenants.models import Tenant
from tenants.models.webhooks import Delivery, Webhook


@dataclass(frozen=True, slots=True)
class Event:
    type: str
    tenant: Tenant | None
    data: Mapping[str, object]


def deliveries_of(event: Event, webhooks: Sequence[Webhook]) -> list[Delivery]:
    event_id = f"evt_{secrets.token_hex(16)}"
    told = {"type": event.type, "timestamp": timezone.now(), "tenant": event.tenant and event.tenant.slug}
    body = json.dumps({"id": event_id, **told, "data": event.data}, cls=DjangoJSONEncoder)
    return [Delivery(webhook=webhook, event_id=event_id, type=event.type, body=body) for webhook in webhooks]


def _wants(webhook: Webhook, event: Event) -> bool:
    ours = webhook.tenant_id in (None, event.tenant and event.tenant.pk)
    return ours and any(fnmatchcase(event.type, pattern) for pattern in webhook.events or ["*"])


@scopes_disabled()
def emit(events: Sequence[Event]) -> None:
    theirs = Q(tenant__in={event.tenant.pk for event in events if event.tenant}) | Q(tenant=None)
    webhooks = list(Webhook.objects.filter(theirs, enabled=True)) if events else []
    if not webhooks:
        return
    # Kept from being deleted until this commits, or the change that causes the event would fail.
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT id FROM tenants_webhook WHERE id = ANY(%s) FOR KEY SHARE", [[w.pk for w in webhooks]]
        )
        kept = {pk for (pk,) in cursor.fetchall()}
    queued = []
    for event in events:
        queued += deliveries_of(event, [w for w in webhooks if w.pk in kept and _wants(w, event)])
    Delivery.objects.bulk_create(queued, batch_size=500)
