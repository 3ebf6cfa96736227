"""Celery's doors. A message names a row and carries no authority."""

from celery import shared_task
from django.utils import timezone
from django_scopes import scope, scopes_disabled

from tenants.identity import reconciling
from tenants.webhooks.delivering import deliver_due


@shared_task(name="tenants.sweep_providers")
@scopes_disabled()
def sweep_providers() -> None:
    """Each in a task of its own, so that a dead provider delays no other."""
    due = reconciling.readable_providers().filter(due_at__lte=timezone.now())
    for provider_id in due.values_list("pk", flat=True):
        reconciling.wake(provider_id)


@shared_task(name=reconciling.RECONCILE)
def reconcile_provider(provider_id: int, user_number: int | None = None) -> None:
    with scopes_disabled():
        provider = reconciling.readable_providers().filter(pk=provider_id).first()
    if provider is None:
        return
    with scope(tenant=provider.tenant):
        if user_number:
            reconciling.reconcile_one(provider, user_number)
        else:
            reconciling.reconcile(provider)


@shared_task(name="tenants.deliver_webhooks")
@scopes_disabled()
def deliver_webhooks() -> None:
    deliver_due()
