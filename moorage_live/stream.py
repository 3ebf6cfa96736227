"""Carries the keepers' bytes, and the supervisors' own messages, between the two jobs."""

from __future__ import annotations

import socket
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from moorage_handoff.channel import CORRUPT, MESSAGE, Channel, shut
from moorage_handoff.errors import LinkError, sentence
from moorage_live.errors import LiveError

PIECE = 2**20


class Stream:
    """A channel for each direction, because two threads can't share one TLS connection."""

    def __init__(self, outward: Channel, inward: Channel) -> None:
        self._outward, self._inward = outward, inward
        self.transport = "rdma" if outward.transport == inward.transport == "rdma" else "tcp"
        self.sent, self.moved_at = 0, time.monotonic()
        self._ours, self.keepers_end = socket.socketpair()
        for end in (self._ours, self.keepers_end):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PIECE)
        self._sending = threading.Lock()
        self._messages: SimpleQueue[Any] = SimpleQueue()
        self._broken: str | None = None
        self.complaint = ""  # the other end's
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._send, self._receive)]
        for thread in self._threads:
            thread.start()

    def say(self, message: dict[str, Any]) -> None:
        with self._sending:
            self._outward.send(message)

    def hear(self, seconds: float | None = None) -> dict[str, Any]:
        try:
            message = self._messages.get(timeout=seconds)
        except Empty:
            raise LiveError("The other end did not answer in time.") from None
        if message is None:
            self._messages.put(None)
            raise LinkError(self._broken)
        return message

    def explain(self, error: Exception) -> str:
        """A keeper knows only that its link was closed."""
        return self._broken if self._broken and isinstance(error, LinkError) else sentence(error)

    def shut(self) -> None:
        """From any thread. Whatever waits on the stream, in the keeper too, fails."""
        shut(self._ours)
        self._outward.shut()
        self._inward.shut()

    def close(self) -> None:
        self.shut()
        for thread in self._threads:
            thread.join()
        for end in (self._outward, self._inward, self._ours, self.keepers_end):
            end.close()

    def _send(self) -> None:
        view = memoryview(bytearray(PIECE))
        with suppress(OSError, LinkError):  # the other thread learns why
            while size := self._ours.recv_into(view):
                with self._sending:
                    self._outward.send_data(0, 0, view[:size])
                self.sent, self.moved_at = self.sent + size, time.monotonic()

    def _receive(self) -> None:
        view = memoryview(bytearray(PIECE))
        try:
            while True:
                block, _, length = self._inward.receive_header()
                if block != MESSAGE and length <= PIECE:
                    self._inward.receive_data(view[:length])
                    with suppress(OSError):
                        self._ours.sendall(view[:length])
                elif block != MESSAGE:
                    raise LinkError(CORRUPT)
                elif "error" in (message := self._inward.receive_message(length)):
                    self.complaint = str(message["error"])
                    raise LinkError(self.complaint)
                else:
                    self._messages.put(message)
                self.moved_at = time.monotonic()
        except LinkError as error:
            self._broken = str(error)
        finally:
            self.shut()
            self._messages.put(None)
