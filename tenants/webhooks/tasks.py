from celery import shared_task
from django_scopes import scopes_disabled

from tenants.webhooks.delivering import deliver_due


@shared_task(name="tenants.deliver_webhooks")
@scopes_disabled()
def deliver_webhooks() -> None:
    deliver_due()
