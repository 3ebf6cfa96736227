"""A bound on a request's body. Django copies all of one to disk before any of its own code looks at it."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from channels.db import database_sync_to_async
from django.conf import settings
from django.db import DatabaseError
from django.urls import Resolver404, resolve

from billing.history.source import MOST_BYTES as MOST_FILE_BYTES
from portal.live.door import member_on, staff_on
from tenants.actions.tokens import actor_for_token

Scope = Mapping[str, Any]
Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
Application = Callable[[Any, Receive, Send], Awaitable[None]]

FORM_BYTES = 1_000_000  # the fields and boundaries around a file of the largest size
SILENCE_SECONDS = 60.0
LINGER_SECONDS = 10.0


class BodyRefused(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def header(scope: Scope, name: bytes) -> str:
    return next((value.decode("latin-1") for key, value in scope["headers"] if key == name), "")


def _staff_token_on(scope: Scope) -> bool:
    scheme, _, secret = header(scope, b"authorization").partition(" ")
    actor = actor_for_token(secret.strip()) if scheme.lower() == "bearer" else None
    return bool(actor and actor.is_staff)


# The routes that take a large file, and from whom.
FILE_ROUTES: dict[str, Callable[[Scope], object]] = {
    "api:import-sacct": _staff_token_on,
    "admin:billing_slurmaccount_upload": staff_on,
    "file-upload": member_on,
}


async def _larger_bound(scope: Scope) -> int:
    """Asked only of a body that has passed the usual bound, so that other requests pay nothing."""
    try:
        may_send = FILE_ROUTES[resolve(scope["path"]).view_name]
    except (Resolver404, KeyError):
        raise BodyRefused(413, "too_large", "The request is over 20 MB.") from None
    try:
        allowed = await database_sync_to_async(may_send)(scope)
    except DatabaseError:
        raise BodyRefused(503, "unavailable", "The database is not answering. Try again.") from None
    if not allowed:
        raise BodyRefused(
            413, "too_large", "The request is over 20 MB, and not from someone who may send more."
        )
    return MOST_FILE_BYTES


class Body:
    """Stands in for `receive`. On a refusal Django is told that the client has gone, and drops its copy."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._scope, self._receive = scope, receive
        self._bound: int = settings.DATA_UPLOAD_MAX_MEMORY_SIZE + FORM_BYTES
        self._size, self._more = 0, True
        self.refusal: BodyRefused | None = None

    async def check(self, size: int) -> None:
        if self._bound < min(size, MOST_FILE_BYTES):
            self._bound = await _larger_bound(self._scope)
        if size > self._bound:
            raise BodyRefused(413, "too_large", "The file is over 20 GB.")

    async def _next(self) -> Any:
        async with asyncio.timeout(SILENCE_SECONDS):
            message = await self._receive()
        self._size += len(message.get("body", b""))
        self._more = message.get("more_body", False)
        return message

    async def __call__(self) -> Any:
        if not self._more:
            return await self._receive()  # Django now waits for the client to go, for as long as it answers
        try:
            message = await self._next()
            await self.check(self._size)
        except TimeoutError:
            self.refusal = BodyRefused(408, "timeout", "The request's body stopped arriving. Send it again.")
        except BodyRefused as refusal:
            self.refusal = refusal
        else:
            return message
        return {"type": "http.disconnect"}

    async def discard(self) -> None:
        """Most clients read no answer until they have sent everything, and would see only a broken pipe."""
        if not self._size and header(self._scope, b"expect"):
            return  # this one is waiting to be asked
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while self._more:
                    await self._next()


async def _refuse(scope: Scope, send: Send, refusal: BodyRefused) -> None:
    kind, text = b"text/plain; charset=utf-8", str(refusal)
    if scope["path"].startswith("/api/"):
        kind, text = b"application/json", json.dumps({"error": {"code": refusal.code, "message": text}})
    headers = [(b"content-type", kind), (b"content-length", b"%d" % len(text)), (b"connection", b"close")]
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": text.encode()})


def bounded_bodies(application: Application) -> Application:
    async def bounded(scope: Scope, receive: Receive, send: Send) -> None:
        body = Body(scope, receive)
        try:
            await body.check(int(header(scope, b"content-length") or 0))  # the server has checked its form
        except BodyRefused as refusal:
            body.refusal = refusal
        else:
            await application(scope, body, send)
        if body.refusal:
            if body.refusal.status != 408:
                await body.discard()
            await _refuse(scope, send, body.refusal)

    return bounded
