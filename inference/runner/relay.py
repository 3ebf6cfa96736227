"""The replica's own port: it takes the handshake of `proof`, and then passes bytes to and from the engine."""

import asyncio
import contextlib
import hmac
import resource
import socket
import threading
import time
from typing import Any, Optional, Set, Tuple, Union

from inference.runner import proof

HANDSHAKE_SECONDS = 5
BACKLOG = 1024
OPEN_FILES = 65536
WRITING = (b"PUT /", b"POST /", b"PATCH /", b"DELETE /")

Address = Union[Tuple[str, int], str]  # a host and a port, or a Unix socket


class Relay:
    """Runs in a thread of its own. Its methods are for the other threads."""

    def __init__(self, secret: str, host: str, port: int = 0) -> None:
        self.secret = secret
        self.condition = proof.STARTING
        self.let_in = False
        self.status = b""  # for a site worker that can't read the status file
        self.engine: Address = ""
        self.written_at = 0.0  # when a request that changes something last began, by the monotonic clock
        self.talks: Set[Caller] = set()
        self.watches: Set[Caller] = set()
        self.loop = asyncio.new_event_loop()
        _allow_open_files()
        listener = _bound(host, port)
        self.port: int = listener.getsockname()[1]
        self.loop.run_until_complete(
            self.loop.create_server(lambda: Caller(self), sock=listener, backlog=BACKLOG)
        )
        self.loop.call_soon(self._beat)
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def say(self, condition: str) -> None:
        """Returns once the watchers have been told, so that the process may then end."""
        told = threading.Event()
        self.loop.call_soon_threadsafe(self._change, condition)
        self.loop.call_soon_threadsafe(told.set)
        told.wait(1)

    def _change(self, condition: str) -> None:
        if condition != self.condition:
            self.condition = condition
            self._tell()

    def _beat(self) -> None:
        self._tell()
        self.loop.call_later(proof.WATCH_SECONDS / 2, self._beat)

    def _tell(self) -> None:
        for watch in list(self.watches):
            watch.tell()


class End(asyncio.Protocol):
    """One side of a relayed connection. It is read only as fast as the other side takes the bytes."""

    transport: Any = None
    other: Optional["End"] = None

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        link = transport.get_extra_info("socket")
        if link.family != socket.AF_UNIX:
            with contextlib.suppress(OSError):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # A gateway whose machine has died must not hold up a drain, or keep an engine's slot.
                link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)

    def data_received(self, data: bytes) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.write(data)

    def pause_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.resume_reading()

    def connection_lost(self, error: Optional[Exception]) -> None:
        if self.other:
            self.other.transport.close()


class Caller(End):
    def __init__(self, relay: Relay) -> None:
        self.relay = relay
        self.heard = b""
        self.purpose, self.expected = "", b""
        self.proven = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.timer = self.relay.loop.call_later(HANDSHAKE_SECONDS, transport.abort)

    def data_received(self, data: bytes) -> None:
        if self.proven:
            self._note(data)
            super().data_received(data)
            return
        self.heard += data
        while not self.proven and not self.transport.is_closing():
            end = self.heard.find(b"\n", 0, proof.LONGEST_LINE) + 1
            if not end:
                if len(self.heard) >= proof.LONGEST_LINE:
                    self.transport.abort()
                return
            line, self.heard = self.heard[:end], self.heard[end:]
            (self._check if self.purpose else self._answer)(line)

    def eof_received(self) -> None:
        # Whoever asked has gone. Dropping the engine's connection is what makes it stop generating.
        self.transport.abort()

    def connection_lost(self, error: Optional[Exception]) -> None:
        self.timer.cancel()
        self.relay.talks.discard(self)
        self.relay.watches.discard(self)
        if self.other:
            self.other.transport.abort()

    def tell(self) -> None:
        if self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            self.transport.write(self.relay.condition.encode() + b"\n")

    def _note(self, data: bytes) -> None:
        if data.startswith(WRITING):
            self.relay.written_at = time.monotonic()

    def _answer(self, line: bytes) -> None:
        answer = proof.answer(self.relay.secret, line)
        # Refused before the proof, so the gateway knows that no request has reached the engine.
        if answer is None or (answer[0] == proof.TALK and self.relay.condition != proof.READY):
            self.transport.abort()
            return
        self.purpose, reply, self.expected = answer
        if self.purpose == proof.TALK:
            self.relay.talks.add(self)
        self.transport.write(reply)

    def _check(self, line: bytes) -> None:
        if not hmac.compare_digest(line, self.expected):
            self.transport.abort()
            return
        self.proven = True
        self.timer.cancel()
        if self.purpose == proof.LET_IN:
            self.relay.let_in = True
        if self.purpose == proof.ASK:
            self.transport.write(self.relay.status + b"\n")
            self.transport.close()
        elif self.purpose != proof.TALK:
            self.relay.watches.add(self)
            self.tell()
        else:
            self._note(self.heard)
            self.transport.pause_reading()
            self.joining = self.relay.loop.create_task(self._join())

    async def _join(self) -> None:
        loop, address = self.relay.loop, self.relay.engine
        try:
            if isinstance(address, str):
                await loop.create_unix_connection(lambda: EngineEnd(self), address)
            else:
                await loop.create_connection(lambda: EngineEnd(self), *address)
        except OSError:
            self.transport.abort()


class EngineEnd(End):
    def __init__(self, caller: Caller) -> None:
        self.caller = caller

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        caller = self.caller
        if caller.transport.is_closing():
            transport.abort()
            return
        self.other, caller.other = caller, self
        caller.transport.resume_reading()
        early, caller.heard = caller.heard, b""
        transport.write(early)


def _bound(host: str, port: int) -> socket.socket:
    if not host:
        with contextlib.suppress(OSError):
            listener = socket.socket(socket.AF_INET6)
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            return _bind(listener, "::", port)
    return _bind(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET), host, port)


def _bind(listener: socket.socket, host: str, port: int) -> socket.socket:
    # A container that is started again finds its last connections on the port.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(port))
    listener.bind((host, port))
    return listener


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
