"""A rank's connections to its counterpart: one for messages, and lanes that carry data side by side."""

from __future__ import annotations

import os
import threading
from typing import Callable, Iterable

from moorage_handoff.blocks import Block, Stage
from moorage_handoff.channel import Channel

MOST_LANES = 8
MOST_ENCRYPTED_LANES = 4  # Python decrypts 16 kB a call, and more threads only queue for its lock


def lane_count(*, encrypted: bool) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return min(max(cores, 2), MOST_ENCRYPTED_LANES if encrypted else MOST_LANES)


def common_transport(transports: Iterable[str | None]) -> str:
    """RDMA only if nothing fell back."""
    return "rdma" if set(transports) == {"rdma"} else "tcp"


class Lanes:
    def __init__(self) -> None:
        self._lanes: list[tuple[Channel, Stage]] = []

    def add(self, channel: Channel) -> None:
        self._lanes.append((channel, Stage()))

    @property
    def transport(self) -> str:
        return common_transport(channel.transport for channel, _ in self._lanes)

    def prepare(self, blocks: Iterable[Block]) -> None:
        for device in {block.device for block in blocks if block.device}:
            for _, stage in self._lanes:
                stage.prepare(device)

    def run(self, work: Callable[[Channel, Stage], int]) -> int:
        """Runs it on each lane, and sums the results. The first failure stops them all."""
        results: list[int] = []
        errors: list[Exception] = []

        def attempt(channel: Channel, stage: Stage) -> None:
            try:
                results.append(work(channel, stage))
            except Exception as error:
                errors.append(error)
                self.shut()

        threads = [threading.Thread(target=attempt, args=lane, daemon=True) for lane in self._lanes]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
        return sum(results)

    def shut(self) -> None:
        for channel, _ in self._lanes:
            channel.shut()

    def close(self) -> None:
        for channel, _ in self._lanes:
            channel.close()
