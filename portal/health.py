"""Whether a web process lives, and whether it should be sent requests."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import psycopg
from django.db import Error, connection, connections
from django.http import HttpRequest, HttpResponse

Answer = TypeVar("Answer")
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

ANSWER_SECONDS = 2
REMEMBERED_SECONDS = 1  # anyone may ask, so asking must cost the database nothing more
NO_DATABASE = "The database is not answering."

# Set when the process is told to stop. It still answers whatever arrives, but says that it isn't ready.
draining = threading.Event()


def healthz(request: HttpRequest) -> HttpResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except Error:
        return HttpResponse(f"{NO_DATABASE}\n", content_type="text/plain", status=503)
    return HttpResponse("ok\n", content_type="text/plain")


class Shared(Generic[Answer]):
    """An answer that one thread works out for all who ask at about the same time."""

    def __init__(self, name: str, seconds: float) -> None:
        self._thread, self._seconds = ThreadPoolExecutor(1, name), seconds
        self._answer: Future[Answer] | None = None
        self._asked = 0.0

    async def get(self, work: Callable[[], Answer]) -> Answer:
        now = time.monotonic()
        if self._answer is None or (self._answer.done() and now - self._asked >= self._seconds):
            self._answer, self._asked = self._thread.submit(work), now
        return await asyncio.shield(asyncio.wrap_future(self._answer))


def connect() -> psycopg.Connection[Any]:
    return psycopg.connect(**connections["default"].get_connection_params(), autocommit=True)


class Database:
    """Asked over a connection of its own. Through the pool, load alone would make every web unready."""

    def __init__(self) -> None:
        self._connection: psycopg.Connection[Any] | None = None
        self._trouble = Shared[str]("readiness", REMEMBERED_SECONDS)

    def _ask(self) -> str:
        for _ in range(2):  # the first try may be on a connection from before a restart
            try:
                self._connection = self._connection or connect()
                if self._connection.execute("SELECT pg_is_in_recovery()").fetchone() == (False,):
                    return ""
                self.close()
                return "The database is a standby, and takes no writes."
            except psycopg.Error:
                self.close()
        return NO_DATABASE

    async def trouble(self) -> str:
        try:
            return await asyncio.wait_for(self._trouble.get(self._ask), ANSWER_SECONDS)
        except TimeoutError:
            return NO_DATABASE

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


async def reply(send: Send, status: int, text: str, kind: bytes = b"text/plain; charset=utf-8") -> None:
    body = text.encode()
    headers = [
        (b"content-type", kind),
        (b"content-length", b"%d" % len(body)),
        (b"cache-control", b"no-store"),
    ]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


class Probes:
    """In front of Django, so that they answer under any host's name, without TLS and without the pool."""

    def __init__(self, application: Application) -> None:
        self._application, self.database = application, Database()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["path"] == "/livez":
            return await reply(send, 200, "ok\n")
        if scope["path"] == "/readyz":
            trouble = "This process is stopping." if draining.is_set() else await self.database.trouble()
            return await reply(send, 503 if trouble else 200, f"{trouble or 'ok'}\n")
        return await self._application(scope, receive, send)
