"""One HTTP/1.1 connection to an engine.

It is the gateway's own, on llhttp, because a general client costs more than all the rest of a request,
and none lets a replica prove itself before the first byte is sent.
"""

import asyncio
from collections.abc import Callable
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from inference.runner.proof import LONGEST_LINE

MOST_BUFFERED = 32_768  # then the engine has to wait for the client
MOST_HEADERS = 200
TAIL_SECONDS = 1


class Broken(Exception):
    """The connection ended before the answer did."""


class Connection(asyncio.Protocol):
    def __init__(self, on_idle: Callable[["Connection"], None], on_lost: Callable[["Connection"], None]):
        self._on_idle, self._on_lost = on_idle, on_lost
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport
        self._parser: HttpResponseParser | None = None  # until then, it speaks in lines
        self._waiter: asyncio.Future[None] | None = None
        self._tail: asyncio.TimerHandle | None = None
        self._pieces: list[bytes] = []
        self._buffered = 0
        self._paused = self._busy = self._headless = self._reusable = False
        self.closed = self.done = False
        self.requests = self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.status and not self.done and not self.closed and exc is None:
            # An answer with neither a length nor chunks ends with its connection.
            self.done = not (self.header(b"content-length") or self.header(b"transfer-encoding"))
        self.closed, self._parser = True, None
        self._on_lost(self)
        self._wake()

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            self.on_body(data)
        elif self._busy and not self.done:
            try:
                self._parser.feed_data(data)
            except (HttpParserError, HttpParserUpgrade):
                self.close()
        else:
            self.close()  # nobody asked, so it must not be taken for the next request's answer
        if self._tail is not None:
            self._pieces.clear()
            if self.done:
                self.release()
        elif self._pieces or self.done:
            if self._buffered > MOST_BUFFERED and not (self._paused or self.closed):
                self._paused = True
                self._transport.pause_reading()
            self._wake()

    def on_message_begin(self) -> None:
        if self.done:
            raise ValueError("a second answer to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))
        if len(self.headers) > MOST_HEADERS:
            raise ValueError("too many headers")

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        status = self._parser.get_status_code()
        if status < 200:
            self.headers.clear()
            return
        self.status, self.done = status, self._headless
        self._reusable = self._parser.should_keep_alive() and not self._headless

    def on_body(self, data: bytes) -> None:
        self._pieces.append(data)
        self._buffered += len(data)

    def on_message_complete(self) -> None:
        self.done = self.status > 0

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def header(self, name: bytes) -> bytes:
        for found, value in self.headers:
            if found == name:
                return value
        return b""

    def write(self, data: bytes) -> None:
        if self.closed or self._transport.is_closing():
            raise Broken
        self._transport.write(data)

    def request(self, head: bytes, body: bytes) -> None:
        self._parser = self._parser or HttpResponseParser(self)
        self.requests += 1
        self.status, self.headers, self.done = 0, [], False
        self._busy, self._headless = True, head.startswith(b"HEAD ")
        self.write(head + body)

    async def read(self) -> bytes:
        """What has arrived of the body, once there is any. Nothing at its end. Raises Broken."""
        while not self._pieces:
            if self.done:
                return b""
            if self.closed:
                raise Broken
            self._waiter = self._loop.create_future()
            await self._waiter
        data, self._buffered = b"".join(self._pieces), 0
        self._pieces.clear()
        if self._paused:
            self._resume()
        return data

    def _resume(self) -> None:
        self._paused = False
        if not self.closed:
            self._transport.resume_reading()

    async def line(self) -> bytes:
        """Before the first request. Raises Broken."""
        data = b""
        while b"\n" not in data:
            if len(data) > LONGEST_LINE:
                raise Broken
            data += await self.read()
        line, _, rest = data.partition(b"\n")
        if rest:
            self.on_body(rest)
        return line

    def release(self) -> None:
        """Nothing more is wanted of this answer, and the engine has nothing more to do for it."""
        if self.closed:
            return
        self._pieces.clear()
        self._buffered = 0
        if self._paused:
            self._resume()
        if not self.done:
            self._tail = self._loop.call_later(TAIL_SECONDS, self.close)
            return
        if self._tail is not None:
            self._tail.cancel()
        self._busy, self._tail = False, None
        if self._reusable:
            self._on_idle(self)
        else:
            self.close()

    def close(self) -> None:
        """This is also how an engine is told to stop."""
        self.closed = True
        self._transport.abort()
