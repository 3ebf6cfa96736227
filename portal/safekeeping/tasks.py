from contextlib import suppress

from celery import shared_task
from django_scopes import scopes_disabled

from portal.safekeeping.retention import apply_retention
from tenants.errors import Conflict


@shared_task(name="safekeeping.apply_retention")
@scopes_disabled()
def tick() -> None:
    with suppress(Conflict):  # the last one is still at work
        apply_retention()
