"""Finishing the registration of a model whose config could not be read at the time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from inference import hub, queues
from inference.actions import settling, sources
from inference.actions.house import lodge
from inference.models import Endpoint
from inference.reading.fitting import misfit
from inference.reading.recipes import recipe_of
from inference.sizing.anatomy import Anatomy
from scheduling.reading.fleet import Fleet
from tenants.errors import Conflict, Refused
from tenants.locks import try_lock

log = logging.getLogger(__name__)

AGAIN = timedelta(seconds=30)


def due_for_inspection() -> QuerySet[Endpoint]:
    unread = Endpoint.unscoped.filter(kind=Endpoint.Kind.MODEL, url="", anatomy={}, retired_at=None)
    due = unread.filter(Q(retry_at=None) | Q(retry_at__lte=timezone.now()))
    return due.select_related("project__tenant", "user", "cluster")


@transaction.atomic
def record_inspection(asked: Endpoint, found: Anatomy | str) -> None:
    """`found` is its anatomy, or why it has none, or empty while the hub is silent."""
    try:
        endpoint = settling.locked(asked)
    except Conflict:
        return
    if not endpoint.uninspected or recipe_of(endpoint) != recipe_of(asked):
        return  # the answer is about settings that it no longer has
    if isinstance(found, Anatomy):
        try:
            sources.adopt(endpoint, found)
            if why := misfit(endpoint, Fleet(timezone.now())):
                raise Refused(why)
            endpoint.user = lodge(endpoint)[1]
        except Refused as error:
            found = str(error)
        else:
            settling.store(endpoint, ["anatomy", "context", "user"])
            return
    Endpoint.unscoped.filter(pk=endpoint.pk).update(failure=found, retry_at=timezone.now() + AGAIN)
    queues.wake_autoscaler()


@contextmanager
def contained(endpoint: Endpoint) -> Iterator[None]:
    """A tenant's files can say anything, and what they trip over must not stop every other inspection."""
    try:
        yield
    except (ArithmeticError, LookupError, TypeError, ValueError):
        log.exception("The config of %s could not be understood", endpoint)
        record_inspection(endpoint, "Its config can't be understood. Give a config that says its size.")


def inspect_on_hub() -> None:
    with try_lock("asking the hub") as held:
        for endpoint in due_for_inspection().exclude(source__startswith="/") if held else ():
            try:
                with contained(endpoint):
                    record_inspection(endpoint, sources.anatomy_of(endpoint))
            except hub.Silent as error:
                log.warning("The hub can't be asked about %s: %s", endpoint.source, error)
                record_inspection(endpoint, "")
            except Refused as error:
                record_inspection(endpoint, str(error))
