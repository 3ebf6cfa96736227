"""One request, on the client's side."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from enum import Enum, auto
from time import monotonic
from typing import Any

from inference.gateway.refusals import Headers, Refusal
from inference.gateway.room import SMALL_BYTES, Room

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

MOST_BODY_BYTES = 20_000_000
BODY_SECONDS = 5  # and one more for each of these that has arrived:
BODY_BYTES_A_SECOND = 50_000
READER_SECONDS = 60
LINGER_SECONDS = 2
PIECE_BYTES = 262_144
JSON = (b"content-type", b"application/json")


class Wait(Enum):
    """What a call is waiting for, and so what is to blame when it is cut."""

    BODY = auto()
    TURN = auto()
    ENGINE = auto()
    READER = auto()


def _too_large() -> Refusal:
    return Refusal(413, "request_too_large", f"A request's body is at most {MOST_BODY_BYTES // 10**6} MB.")


class Call:
    """It sets no timer, and starts no second task: most calls are over before `check` first sees them."""

    __slots__ = (
        *("_listener", "_receive", "_room", "_send", "_size", "_task", "arrived", "begun", "deadline"),
        *("headers", "id", "key", "left", "overdue", "produced", "status", "tenant", "unread", "waiting_for"),
    )

    def __init__(self, call_id: str, receive: Receive, send: Send, room: Room) -> None:
        self.id, self._receive, self._send, self._room = call_id, receive, send, room
        self._task = asyncio.current_task()
        self._listener: asyncio.Task[None] | None = None
        self.arrived = monotonic()
        self.waiting_for, self.deadline = Wait.BODY, self.arrived + BODY_SECONDS
        self.headers = [(b"x-request-id", call_id.encode())]
        self.key = b""  # its digest
        self.tenant = self.status = self._size = 0
        self.produced = 0  # output tokens so far
        self.unread = True
        self.begun = self.left = self.overdue = False

    def expect(self, what: Wait, seconds: float) -> None:
        self.waiting_for, self.deadline = what, monotonic() + seconds

    def check(self, now: float) -> None:
        """Cancels the call's task if it is overdue, or from now on if its client leaves."""
        assert self._task is not None
        if now > self.deadline and not self.left:
            self.overdue, self.deadline = True, now + READER_SECONDS
            self._task.cancel()
        elif self._listener is None and not self.unread:
            self._listener = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        assert self._task is not None
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.left = True
        self._task.cancel()

    def close(self) -> None:
        if self._listener is not None:
            self._listener.cancel()
        self.occupy(0)

    def occupy(self, size: int) -> None:
        """Say how many bytes it keeps now."""
        size = size if size > SMALL_BYTES else 0
        if size != self._size:
            self._room.add(self.tenant, size - self._size)
            self._size = size

    async def body(self, length: bytes) -> bytes:
        if length and int(length) > MOST_BODY_BYTES:
            raise _too_large()
        pieces, size = [], 0
        while self.unread:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                self.left = True
                raise asyncio.CancelledError
            pieces.append(message["body"])
            size += len(pieces[-1])
            self.unread = message["more_body"]
            if size > MOST_BODY_BYTES:
                raise _too_large()
            self.occupy(size)
            self._room.check(self.tenant, self._size)
            self.deadline = self.arrived + BODY_SECONDS + size / BODY_BYTES_A_SECOND
        return b"".join(pieces)

    async def begin(self, status: int, headers: Headers) -> None:
        self.begun, self.status = True, status
        self.expect(Wait.READER, READER_SECONDS)
        start = {"type": "http.response.start", "status": status, "headers": [*headers, *self.headers]}
        await self._send(start)

    def write(self, data: bytes, *, more: bool = True) -> Awaitable[None]:
        """It waits for as long as the client is behind."""
        self.waiting_for, self.deadline = Wait.READER, monotonic() + READER_SECONDS
        return self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def reply(self, status: int, body: bytes, headers: Headers = (), *, more: bool = False) -> None:
        await self.begin(status, (JSON, (b"content-length", b"%d" % len(body)), *headers))
        self.occupy(len(body))
        last = max(0, len(body) - 1) // PIECE_BYTES * PIECE_BYTES
        for start in range(0, last, PIECE_BYTES):
            await self.write(body[start : start + PIECE_BYTES])
        await self.write(body[last:], more=more)

    async def refuse(self, refusal: Refusal) -> None:
        if not self.unread:
            return await self.reply(refusal.status, refusal.body, refusal.headers)
        await self.reply(
            refusal.status, refusal.body, [*refusal.headers, (b"connection", b"close")], more=True
        )
        # Closing on unread bytes resets the connection, and a client that is still sending sees only that.
        with suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(LINGER_SECONDS):
                while (await self._receive()).get("more_body"):
                    pass
        return await self.write(b"", more=False)
