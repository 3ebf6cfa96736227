"""One source rank's end of the stream."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Any, Callable

from moorage_handoff.blocks import Stage
from moorage_handoff.capturing import Capture
from moorage_handoff.changes import Digests, Sample, Shadow, spare_memory
from moorage_handoff.channel import Channel, tls_context
from moorage_handoff.errors import HandoffError, LinkError
from moorage_handoff.lanes import Lanes, lane_count

REPORT_SECONDS = 0.1


class Sender:
    def __init__(self, world_size: int, shadow: bool | None, progress: Callable[[int], None]) -> None:
        self.capture: Capture
        self._world_size, self._shadow, self._progress = world_size, shadow, progress
        self._control: Channel | None = None
        self._lanes = Lanes()
        self._sample: Sample | None = None
        self._memory: Shadow | Digests | None = None
        self._kept: dict[str, dict[int, Any]] = {}
        self._lock = threading.Lock()
        self._stopped = False
        self._sent, self._reported = 0, 0.0

    def connect(self, host: str, port: int, secret: str, pem: str | None) -> str:
        """Returns the transport of the lanes."""
        tls, key, lanes = (
            tls_context(pem, server=False),
            bytes.fromhex(secret),
            lane_count(encrypted=bool(pem)),
        )
        self._control = Channel.connect(host, port, key, tls)
        self._go_on()
        # The two ends may be of different releases, and an earlier one knows nothing of RDMA.
        try_rdma = bool(self._ask({"world_size": self._world_size, "lanes": lanes}).get("knows_rdma"))
        for _ in range(lanes):
            lane = Channel.connect(host, port, key, tls)
            self._lanes.add(lane)
            self._go_on()
            lane.send({"try_rdma": try_rdma})
            if try_rdma:
                lane.prefer_rdma()
                try_rdma = lane.transport == "rdma"
        return self._lanes.transport

    def look(self, capture: Capture) -> int:
        """Returns about how many bytes changed since the last look."""
        self.capture = capture
        changed = self._sample.changed_bytes(capture) if self._sample else capture.size
        self._sample = Sample(capture)
        return changed

    def announce(self) -> None:
        """Lets the destination check the layout and get its memory ready, without sending any data."""
        self._lanes.prepare(self.capture.blocks)
        self._ask({**self.capture.layout(), "data": False})

    def copy(self) -> int:
        """One round, while the program works."""
        if self._memory is None:
            neighbours = int(os.environ.get("LOCAL_WORLD_SIZE") or self._world_size)
            fits = 2 * self.capture.size * neighbours < spare_memory()
            self._memory = Shadow() if (fits if self._shadow is None else self._shadow) else Digests()
        return self._round(self.capture.layout(), paused=False)

    def finish(self, step: int) -> int:
        """The last round. When it returns, the destination's rank has loaded the state."""
        return self._round(self.capture.description(step), paused=True)

    def commit(self) -> None:
        self._ask({"commit": True})

    def stop(self) -> None:
        """From any thread."""
        self._stopped = True
        if self._control:
            self._control.shut()
        self._lanes.shut()

    def _go_on(self) -> None:
        if self._stopped:
            raise LinkError("The move was called off.")

    def _ask(self, message: Any) -> dict[str, Any]:
        assert self._control
        self._control.send(message)
        return self._hear()

    def _hear(self) -> dict[str, Any]:
        assert self._control
        answer: dict[str, Any] = self._control.receive()
        if error := answer.get("error"):
            raise HandoffError(f"The destination failed: {error}")
        return answer

    def _round(self, layout: dict[str, Any], *, paused: bool) -> int:
        assert self._control
        blocks, memory = self.capture.blocks, self._memory
        self._kept = {key: self._kept.get(key, {}) for key in self.capture.keys}
        kept = [self._kept[key] for key in self.capture.keys]
        pieces = iter([(index, *piece) for index, block in enumerate(blocks) for piece in block.pieces()])

        def carry(lane: Channel, stage: Stage) -> int:
            total = 0
            for index, start, stop in pieces:
                self._go_on()
                # What is remembered must be exactly what was sent, so a running program's memory is copied.
                data = (blocks[index].read if paused else blocks[index].snapshot)(start, stop, stage)
                before, runs = kept[index].get(start), [(0, stop - start)]
                if memory and not (paused and before is None):
                    runs, after = memory.compare(data, before)
                    if not paused:
                        kept[index][start] = after
                for low, high in runs:
                    lane.send_data(index, start + low, memoryview(data)[low:high])
                    total += high - low
                if not paused:
                    self._count(sum(high - low for low, high in runs))
            lane.send({})
            return total

        self._control.send({**layout, "data": True})
        try:
            sent = self._lanes.run(carry)
        except LinkError:
            with suppress(LinkError, OSError):  # the destination may have said why
                self._control.socket.settimeout(1)
                self._hear()
            raise
        self._hear()
        return sent

    def _count(self, sent: int) -> None:
        with self._lock:
            self._sent += sent
            if time.monotonic() > self._reported + REPORT_SECONDS:
                self._reported = time.monotonic()
                self._progress(self._sent)
