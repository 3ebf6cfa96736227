"""Recording the events that service levels and reports are made of, and watching the budgets."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from celery import shared_task
from django.core.cache import cache
from django.db import transaction
from django.utils import timezone
from django_scopes import scopes_disabled

from billing.levels.alerts import send_alerts
from billing.levels.outages import record_outages
from billing.levels.waits import record_waits
from billing.reports.capacity import record_capacity
from scheduling.tasks import each_alone
from tenants.locks import try_lock

THOROUGH_SECONDS = 3600


@transaction.atomic
def _now(record: Callable[[datetime], None]) -> None:
    record(timezone.now())


@shared_task(name="billing.record_events")
@scopes_disabled()
def record_events() -> None:
    with try_lock("recording service levels' events") as held:
        if held:
            each_alone(partial(_now, record) for record in (record_outages, record_waits, record_capacity))


@shared_task(name="billing.watch_levels")
@scopes_disabled()
def watch_levels() -> None:
    with try_lock("watching service levels") as held:
        if held:
            send_alerts(thorough=cache.add("due:service-levels", True, THOROUGH_SECONDS))
