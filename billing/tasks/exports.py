"""Exports that run on a schedule."""

from celery import shared_task
from django.utils import timezone
from django_scopes import scopes_disabled

from billing.actions.exports import write_due_exports


@shared_task(name="billing.write_exports")
@scopes_disabled()
def write_exports() -> None:
    write_due_exports(timezone.now())
