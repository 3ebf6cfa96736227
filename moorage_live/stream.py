"""The link between the two jobs: the supervisors' messages, with pages and images between them."""

from __future__ import annotations

import time
from typing import Any, Callable

from moorage_handoff.channel import CORRUPT, MESSAGE, Channel
from moorage_handoff.errors import LinkError
from moorage_live.errors import LiveError

PIECE = 2**18
Sink = Callable[[int, int, memoryview], object]  # takes a block, a position in it, and data


class Stream:
    """For one thread at a time, apart from `shut`."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self.transport = channel, channel.transport
        self.sent, self.moved_at = 0, time.monotonic()
        self._buffer = memoryview(bytearray(PIECE))

    def say(self, message: dict[str, Any]) -> None:
        self._channel.send(message)

    def send(self, block: int, position: int, data: memoryview) -> None:
        self._channel.send_data(block, position, data)
        self.sent, self.moved_at = self.sent + len(data), time.monotonic()

    def hear(self, sink: Sink | None = None, *, seconds: float | None = None) -> dict[str, Any]:
        """The next message. The data before it goes to the sink, or else is dropped."""
        self._channel.socket.settimeout(seconds)
        while (header := self._channel.receive_header())[0] != MESSAGE:
            block, position, length = header
            if length > PIECE:
                raise LinkError(CORRUPT)
            self._channel.receive_data(self._buffer[:length])
            if sink:
                sink(block, position, self._buffer[:length])
        message, self.moved_at = self._channel.receive_message(header[2]), time.monotonic()
        if "error" in message:
            raise LiveError(f"The destination failed: {message['error']}")
        return message

    def shut(self) -> None:
        """Whatever waits on the stream fails."""
        self._channel.shut()

    def close(self) -> None:
        self._channel.close()
