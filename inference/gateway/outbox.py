"""Records that have gone to Redis, kept until the ledger has them, in case Redis forgets."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from inference.gateway.records import Record

MOST_BYTES = 64_000_000


class Batch(NamedTuple):
    entry: bytes  # its id in the usage stream
    sent: float
    records: bytes


def _place(entry: bytes) -> tuple[int, ...]:
    return tuple(map(int, entry.split(b"-")))


def records_of(batches: list[Batch]) -> Iterator[Record]:
    return (Record(*fields) for batch in batches for fields in orjson.loads(batch.records))


class Outbox:
    def __init__(self) -> None:
        self.batches: deque[Batch] = deque()
        self._size = 0

    @property
    def full(self) -> bool:
        return self._size > MOST_BYTES

    def add(self, batch: Batch) -> None:
        self.batches.append(batch)
        self._size += len(batch.records)

    def _drop(self) -> None:
        self._size -= len(self.batches.popleft().records)

    def drop_through(self, entry: bytes) -> None:
        drained = _place(entry)
        while self.batches and _place(self.batches[0].entry) <= drained:
            self._drop()

    def drop(self, booked: list[Batch]) -> None:
        while booked and self.batches and self.batches[0].sent <= booked[-1].sent:
            self._drop()
