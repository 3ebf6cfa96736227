"""Telling sockets to look again. A lost message costs time only: they also look every so often."""

import asyncio
import logging
import threading
import time

log = logging.getLogger(__name__)

FLEET = "fleet"
MACHINES = "machines"
SHARED_MODELS = "models"
STAFF = "staff"  # hears of every change but machines'
PAUSE_SECONDS = 0.2
PATIENCE_SECONDS = 5


def tenant_group(tenant_id: int) -> str:
    return f"tenant.{tenant_id}"


class Publisher:
    """Sends from a thread of its own: an action never waits for Redis, and a burst becomes one message."""

    def __init__(self) -> None:
        self._due: set[str] = set()
        self._wake = threading.Condition()
        self._thread: threading.Thread | None = None

    def publish(self, groups: set[str]) -> None:
        with self._wake:
            self._due |= groups
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="live-publisher", daemon=True)
                self._thread.start()
            self._wake.notify()

    def _run(self) -> None:
        with asyncio.Runner() as loop:
            while True:
                with self._wake:
                    self._wake.wait_for(lambda: self._due)
                    groups, self._due = self._due, set()
                try:
                    loop.run(asyncio.wait_for(self.send(groups), PATIENCE_SECONDS))
                except Exception as error:
                    log.warning("Redis did not take a live update: %r", error)
                time.sleep(PAUSE_SECONDS)

    async def send(self, groups: set[str]) -> None:
        from channels.layers import get_channel_layer  # most commands never publish

        layer = get_channel_layer()
        assert layer is not None
        for group in groups:
            kind = "fleet" if group in (FLEET, MACHINES) else "tenant"
            await layer.group_send(group, {"type": f"{kind}.changed"})
        if groups != {MACHINES}:
            await layer.group_send(STAFF, {"type": "fleet.changed"})


publish = Publisher().publish
