"""`/metrics`: the whole installation, from any web process, even while PostgreSQL or Redis is away."""

import hmac
import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from django.conf import settings
from django.db import Error, connection, transaction
from django.utils import timezone
from django_scopes import scopes_disabled
from redis import RedisError

from federation.models import Cluster
from inference.counters import redis
from portal.health import Application, Message, Probes, Receive, Send, Shared, reply
from portal.operations import readings
from portal.operations.families import Sample, exposition, sample

log = logging.getLogger(__name__)

REMEMBERED_SECONDS = 5
QUERY_TIMEOUT = "2s"
TEXT_FORMAT = b"text/plain; version=0.0.4; charset=utf-8"


@contextmanager
def _in_a_hurry() -> Iterator[None]:
    """A table that a migration has locked costs one group of metrics, and not the scrape."""
    with transaction.atomic(), scopes_disabled():
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config('statement_timeout', %s, true)", [QUERY_TIMEOUT])
        yield


def _run(collectors: Iterable[readings.Collector], clusters: readings.Clusters) -> Iterator[Sample]:
    for collector in collectors:
        door: AbstractContextManager[None] = (
            _in_a_hurry() if collector in readings.FROM_POSTGRES else nullcontext()
        )
        try:
            with door:
                samples = list(collector(clusters, timezone.now()))
        except Exception:
            log.exception("The metrics of %s can't be read", collector.__name__)
            yield sample("collector_up", False, collector.__name__)
        else:
            yield from (*samples, sample("collector_up", True, collector.__name__))


def collect(*, postgres_up: bool = True) -> Iterator[Sample]:
    clusters, redis_up = None, False
    if postgres_up:
        try:
            with _in_a_hurry():
                clusters = dict(Cluster.objects.values_list("pk", "name"))
        except Error as error:
            log.warning("No metrics can be read from PostgreSQL: %s", error)
        yield sample("collector_up", clusters is not None, "clusters")
    with suppress(RedisError):
        redis_up = redis().ping()
    yield sample("dependency_up", postgres_up, "postgres")
    yield sample("dependency_up", redis_up, "redis")
    yield from _run(readings.FROM_POSTGRES if clusters is not None else (), clusters or {})
    yield from _run(readings.FROM_REDIS if redis_up else (), clusters or {})


def _page(postgres_up: bool) -> str:
    try:
        return exposition(collect(postgres_up=postgres_up))
    finally:
        connection.close()


class Metrics:
    """In front of Django, which can't answer anything without its database."""

    def __init__(self, probes: Probes) -> None:
        self._application: Application = probes
        self._database = probes.database
        self._page = Shared[str]("metrics", REMEMBERED_SECONDS)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["path"] != "/metrics" or not settings.METRICS_TOKEN:
            return await self._application(scope, receive, send)
        given = dict(scope["headers"]).get(b"authorization", b"")
        if not hmac.compare_digest(given, f"Bearer {settings.METRICS_TOKEN}".encode()):
            return await reply(send, 403, "Send MOORAGE_METRICS_TOKEN as `Authorization: Bearer TOKEN`.\n")
        postgres_up = not await self._database.trouble()
        return await reply(send, 200, await self._page.get(lambda: _page(postgres_up)), TEXT_FORMAT)
