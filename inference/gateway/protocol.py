"""uvicorn's HTTP protocol, with what a gateway needs and ASGI has no words for."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from inference.gateway.refusals import Refusal

HEAD_SECONDS = 10
MOST_HEAD_BYTES = 65_536
# Java's client offers this with each request. uvicorn declines, but then drops the request's body.
H2C = b"\r\nUpgrade: h2c\r\n"
REFUSAL = (
    b"HTTP/1.1 %d \r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"
)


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


class BoundedHead(HttpToolsProtocol):
    """Bounds a request's head, in size and in time. The web process uses it too."""

    _head_bytes = 0  # since the last request's head ended, and outside its body
    _patience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._patience = self.loop.call_later(HEAD_SECONDS, self._give_up)

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        in_body = cycle is not None and cycle.more_body and not cycle.response_complete
        super().data_received(data.replace(H2C, b"\r\n", 1) if not in_body and H2C in data else data)
        if self.cycle is cycle and not in_body:
            self._head_bytes += len(data)
            if self._head_bytes > MOST_HEAD_BYTES:
                self._refuse(Refusal(431, "request_too_large", "The request's head is too long."))
            elif self._patience is None:
                self._patience = self.loop.call_later(HEAD_SECONDS, self._give_up)

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if self._patience is not None:
            self._patience.cancel()
            self._patience = None
        super().on_headers_complete()

    def _give_up(self) -> None:
        if self.cycle is not None and not self.cycle.response_complete:
            self._patience = self.loop.call_later(HEAD_SECONDS, self._give_up)
        elif self._head_bytes:
            self._refuse(Refusal(408, "request_timeout", "The request's head is too slow."))
        else:
            self.transport.close()

    def _refuse(self, refusal: Refusal) -> None:
        if not self.transport.is_closing():
            self.transport.write(REFUSAL % (refusal.status, len(refusal.body), refusal.body))
            self.transport.close()

    def send_400_response(self, msg: str) -> None:
        self._refuse(Refusal(400, "invalid_http", "This is not a valid HTTP/1.1 request."))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._patience is not None:
            self._patience.cancel()
        super().connection_lost(exc)


class Protocol(BoundedHead):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, Joining(transport)))
