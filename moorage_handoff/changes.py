"""Which chunks differ from what the destination has."""

from __future__ import annotations

import hashlib
import os
import random
import zlib
from bisect import bisect
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, Iterable

from moorage_handoff.blocks import Stage
from moorage_handoff.capturing import Capture

CHUNK = 2**16
SAMPLES = 128


def _runs(starts: Iterable[int], size: int) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for start in starts:
        first = runs.pop()[0] if runs and runs[-1][1] == start else start
        runs.append((first, min(start + CHUNK, size)))
    return runs


class Shadow:
    """Remembers a piece by keeping it. Comparing runs at the speed of memory."""

    def compare(self, data: Any, kept: Any) -> tuple[list[tuple[int, int]], Any]:
        """The runs that changed, and what to keep for next time."""
        view, size = memoryview(data), len(data)
        if kept is None:
            return [(0, size)], data
        if kept.startswith(view):
            return [], kept
        changed = (at for at in range(0, size, CHUNK) if not kept.startswith(view[at : at + CHUNK], at))
        return _runs(changed, size), data


class Digests:
    """Remembers a piece in next to no memory, and compares about ten times slower."""

    def compare(self, data: Any, kept: Any) -> tuple[list[tuple[int, int]], Any]:
        view, starts = memoryview(data), range(0, len(data), CHUNK)
        digests = [hashlib.sha256(view[at : at + CHUNK]).digest() for at in starts]
        changed = (at for index, at in enumerate(starts) if kept is None or kept[index] != digests[index])
        return _runs(changed, len(data)), digests


def _number_after(label: str, path: str) -> int:
    return int(Path(path).read_text().partition(label)[2].split()[0])


def spare_memory() -> int:
    """The least that the node, a control group or Slurm's allocation has left."""
    try:
        spare = [_number_after("MemAvailable:", "/proc/meminfo") * 1024]
        used = _number_after("VmRSS:", "/proc/self/status") * 1024
        groups = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except (OSError, ValueError, IndexError):
        return 0
    for _, controllers, path in groups:
        if controllers not in ("", "memory"):
            continue
        names = ("limit_in_bytes", "usage_in_bytes") if controllers else ("max", "current")
        own = Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):
                limit, usage = (int((group / f"memory.{name}").read_text()) for name in names)
                spare.append(limit - usage)
    with suppress(ValueError):
        env = os.environ.get
        per_cpu = int(env("SLURM_MEM_PER_CPU", 0)) * int(env("SLURM_CPUS_ON_NODE", 0))
        if megabytes := int(env("SLURM_MEM_PER_NODE", 0)) or per_cpu:
            spare.append(megabytes * 2**20 - used)
    return min(spare)


class Sample:
    """Tells from a few chunks how much of the state a step changes, before any of it is sent."""

    def __init__(self, capture: Capture) -> None:
        ends = list(accumulate(block.size for block in capture.blocks))
        keys, chance = capture.keys, random.Random(0)
        self._places = []
        for stratum in range(SAMPLES if capture.size else 0):
            at = min(int((stratum + chance.random()) * capture.size / SAMPLES), capture.size - 1)
            index = bisect(ends, at)
            offset = at - ends[index] + capture.blocks[index].size
            self._places.append((keys[index], offset - offset % CHUNK))
        self._sums = self._read(capture)

    def changed_bytes(self, capture: Capture) -> int:
        same = sum(new == old for new, old in zip(self._read(capture), self._sums))
        return capture.size - capture.size * same // SAMPLES

    def _read(self, capture: Capture) -> list[int | None]:
        blocks, stage = dict(zip(capture.keys, capture.blocks)), Stage()
        return [
            zlib.crc32(blocks[key].read(at, min(at + CHUNK, blocks[key].size), stage))
            if key in blocks
            else None
            for key, at in self._places
        ]
