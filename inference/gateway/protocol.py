"""uvicorn's HTTP protocol, with what a gateway needs and ASGI has no words for."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_SECONDS = 10
MOST_HEAD_BYTES = 65_536
# Java's client offers this with each request. uvicorn declines, but then drops the request's body.
H2C = b"\r\nUpgrade: h2c\r\n"


class Joining:
    """Sends a response's head together with what follows it. A send costs more than the code around it."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self._soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head:
            data, self._head = self._head + data, b""
        elif data.startswith(b"HTTP/1.1 "):
            self._head = data
            self._soon(self._flush)
            return
        self._transport.write(data)

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self._flush()
        self._transport.close()


class Protocol(HttpToolsProtocol):
    """It also bounds a request's head, in size and in time."""

    _head_bytes = 0  # of a head that has yet to end
    _in_head = True
    _patience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, Joining(transport)))

    def data_received(self, data: bytes) -> None:
        if H2C in data and not (self.cycle and self.cycle.more_body):
            data = data.replace(H2C, b"\r\n", 1)
        super().data_received(data)
        if self._in_head:
            self._head_bytes += len(data)
            if self._head_bytes > MOST_HEAD_BYTES:
                self._refuse("The request's head is too long.")
            elif self._patience is None:
                self._patience = self.loop.call_later(HEAD_SECONDS, self._refuse, "The request is too slow.")

    def _refuse(self, why: str) -> None:
        if not self.transport.is_closing():
            self.send_400_response(why)

    def on_message_begin(self) -> None:
        self._in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head, self._head_bytes = False, 0
        if self._patience is not None:
            self._patience.cancel()
            self._patience = None
        super().on_headers_complete()
