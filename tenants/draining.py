"""Stopping a server so that no client notices. It loads no Django, so the gateway can use it."""

import signal
import threading
import time
from types import FrameType

import uvicorn

# Set once this process has been told to stop. Readiness is false from then on.
draining = threading.Event()


class DrainingServer(uvicorn.Server):
    """On TERM it goes on serving for `notice` seconds, while the proxy learns that it is not ready.

    Then it stops listening, asks sockets to reconnect, and gives open requests the configuration's
    `timeout_graceful_shutdown` to end. Ctrl-C, or a second TERM, skips the notice.
    """

    def __init__(self, config: uvicorn.Config, notice: float = 0) -> None:
        super().__init__(config)
        self._notice = notice
        self._closes_at: float | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        draining.set()
        if sig == signal.SIGTERM and self._notice and self._closes_at is None:
            self._closes_at = time.monotonic() + self._notice
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if self._closes_at is not None and time.monotonic() >= self._closes_at:
            self.should_exit = True
        return await super().on_tick(counter)
