"""Stopping a server so that no client notices. It loads no Django, so the gateway can use it."""

import signal
import time
from collections.abc import Callable
from types import FrameType

import uvicorn

KEEP_ALIVE_SECONDS = 100  # longer than a proxy in front keeps an idle connection, so that it closes first


class DrainingServer(uvicorn.Server):
    """On TERM it calls `unready`, and goes on serving for `notice` seconds while the proxy learns of that.

    Then it stops listening, asks sockets to reconnect, and gives open requests the configuration's
    `timeout_graceful_shutdown` to end. Ctrl-C, or a second TERM, skips the notice.
    """

    def __init__(self, config: uvicorn.Config, unready: Callable[[], None], notice: float = 0) -> None:
        super().__init__(config)
        self._unready, self._notice = unready, notice
        self._closes_at: float | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._unready()
        if sig == signal.SIGTERM and self._notice and self._closes_at is None:
            self._closes_at = time.monotonic() + self._notice
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if self._closes_at is not None and time.monotonic() >= self._closes_at:
            self.should_exit = True
        return await super().on_tick(counter)
