"""The worker's round: every webhook at once, so that a slow one holds up no other for long."""

import asyncio
import time
from collections.abc import Sequence
from datetime import timedelta
from http import HTTPStatus

from cryptography.fernet import InvalidToken
from django.db import transaction
from django.db.models import Min, QuerySet
from django.utils import timezone

from tenants import sealing
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.locks import try_lock
from tenants.models import Membership, Role, User
from tenants.models.webhooks import Delivery, Webhook
from tenants.webhooks.posting import Outcome, Target, post

PAUSES = (5, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 10 * 3600)  # seconds after each failed try
GIVE_UP_AFTER = timedelta(days=5)
KEPT_FOR = timedelta(days=30)
MOST_WEBHOOKS, MOST_DELIVERIES, TURN_SECONDS = 100, 200, 3.0
RULE = Actor(rule="a webhook that keeps failing is turned off")


def _due() -> QuerySet[Delivery]:
    return Delivery.objects.filter(
        state=Delivery.State.PENDING, due_at__lte=timezone.now(), webhook__enabled=True
    )


async def _turn(webhook: Webhook, deliveries: Sequence[Delivery]) -> list[Outcome]:
    """In order, until one fails or the turn is over."""
    try:
        target = Target(webhook.url, sealing.unseal(webhook.sealed_secret), webhook.allow_private)
    except InvalidToken:
        return [Outcome("Its secret can't be read any more. Renew it.")]
    outcomes, deadline = [], time.monotonic() + TURN_SECONDS
    for delivery in deliveries:
        outcomes.append(await post(target, delivery.event_id, delivery.body.encode()))
        if not outcomes[-1].delivered or time.monotonic() > deadline:
            break
    return outcomes


async def _turns(work: Sequence[tuple[Webhook, list[Delivery]]]) -> list[list[Outcome]]:
    return await asyncio.gather(*(_turn(*item) for item in work))


def _turn_off(webhook: Webhook, why: str) -> None:
    Webhook.objects.filter(pk=webhook.pk).update(enabled=False)
    tenant = webhook.tenant
    audit.record(RULE, "webhook.update", webhook, tenant, enabled=["True", "False"])
    owners = Membership.objects.filter(tenant=tenant, role=Role.OWNER).values("user")
    people = User.objects.filter(pk__in=owners) if tenant else User.objects.filter(is_superuser=True)
    post_letter(
        tenant,
        people.filter(is_active=True).values_list("email", flat=True),
        f"The webhook to {webhook.host} was turned off",
        f"{why} It hears of nothing new until you turn it on again.",
        link=f"{tenant.portal_url}/webhooks/{webhook.pk}/" if tenant else "",
    )


@transaction.atomic
def _record(webhook: Webhook, deliveries: Sequence[Delivery], outcomes: Sequence[Outcome]) -> None:
    now, State = timezone.now(), Delivery.State
    unchanged = Webhook.objects.select_for_update(no_key=True).filter(pk=webhook.pk, url=webhook.url)
    still_there = bool(unchanged)
    for delivery, outcome in zip(deliveries, outcomes, strict=False):
        delivery.result, delivery.tries = outcome.result, delivery.tries + 1
        if outcome.delivered or delivery.tries > len(PAUSES):
            delivery.state = State.DELIVERED if outcome.delivered else State.FAILED
        else:
            delivery.due_at = now + timedelta(seconds=PAUSES[delivery.tries - 1])
    Delivery.objects.bulk_update(deliveries[: len(outcomes)], ["state", "tries", "result", "due_at"])
    last = outcomes[-1]
    since = None if last.delivered else now if len(outcomes) > 1 else webhook.failing_since or now
    unchanged.update(failing_since=since)
    if still_there and since and (last.status == HTTPStatus.GONE or now - since > GIVE_UP_AFTER):
        _turn_off(webhook, last.result)


def deliver_due() -> None:
    with try_lock("webhooks") as held:
        if not held:
            return
        waiting = _due().values("webhook").annotate(since=Min("due_at")).order_by("since")[:MOST_WEBHOOKS]
        webhooks = Webhook.objects.filter(pk__in=[row["webhook"] for row in waiting]).select_related("tenant")
        work = [(w, list(_due().filter(webhook=w).order_by("id")[:MOST_DELIVERIES])) for w in webhooks]
        if work := [item for item in work if item[1]]:
            for item, outcomes in zip(work, asyncio.run(_turns(work)), strict=True):
                _record(*item, outcomes)
        Delivery.objects.filter(created_at__lt=timezone.now() - KEPT_FOR).delete()
