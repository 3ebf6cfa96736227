"""A gateway's door to the database. It serves every tenant, so the scope is lifted here."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import connection
from django.utils.crypto import salted_hmac
from django_scopes import scopes_disabled

from inference.actions import metering
from inference.actions.booking import book_calls
from inference.gateway.app import Gateway
from inference.gateway.directory import Grant, Route
from inference.gateway.records import Record
from inference.queues import SCALE
from inference.reading.directory import read_grants, read_routes
from scheduling import queues


@contextmanager
def _door() -> Iterator[None]:
    try:
        with scopes_disabled():
            yield
    finally:
        connection.close()


class Database:
    @_door()
    def grants(self) -> dict[bytes, Grant]:
        return read_grants()

    @_door()
    def routes(self) -> list[Route]:
        return read_routes()

    @_door()
    def book(self, records: Iterable[Record]) -> None:
        book_calls(records)

    @_door()
    def rebuild(self, records: Iterable[Record]) -> None:
        metering.rebuild_counters(records)

    def end_lapsed_holds(self) -> None:
        metering.end_lapsed_holds()

    def ask_for_replicas(self) -> None:
        queues.send(SCALE, queues.CONTROL, (), 2 * settings.POLL_SECONDS)


def new_gateway() -> Gateway:
    salt = salted_hmac("inference.conversations", "", algorithm="sha256").digest()
    return Gateway(settings.REDIS_URL, Database(), salt)
