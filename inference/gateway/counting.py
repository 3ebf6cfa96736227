"""A gateway's one connection to Redis. All that one turn of the event loop asks goes in one script."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from redis import RedisError, ResponseError

from inference.gateway import names, scripts
from inference.gateway.claims import Answer, Choices, Claim, Note, Release, Verdict
from inference.gateway.directory import Source
from inference.gateway.errands import DatabaseAway, Errands
from inference.gateway.outbox import Batch, Outbox, records_of
from inference.gateway.records import Record
from inference.gateway.refusals import unmetered
from inference.gateway.wire import Wire

log = logging.getLogger(__name__)

LEASE_SECONDS = 10
OPENING_MS = 600  # several beats, so that every gateway has noticed a new epoch
RETRY_SECONDS = 0.1
UNBOOKED_SECONDS = 20  # then the workers are taken to be down

NO_REPORT = (b"", b"", b"")


class Pulse(NamedTuple):
    keys: bytes
    routes: bytes
    drained: bytes
    lapsed: int


class Stale(Exception):
    """Redis has forgotten this gateway."""


class Counters:
    def __init__(self, url: str, source: Source, errands: Errands) -> None:
        self.gateway = secrets.token_hex(8)
        self.open = False
        self._source, self._errands = source, errands
        self._url, self._redis = url, Wire()
        self._loop = asyncio.get_running_loop()
        self._work = asyncio.Event()
        self._away = False
        self._epoch = self._script = b""
        self._holding: dict[str, Claim] = {}
        self._outbox = Outbox()

        self._asks: list[tuple[Claim, Choices, asyncio.Future[Answer]]] = []
        self._ended: list[tuple[Claim, Release]] = []
        self._records: list[Record] = []
        self._booked = 0  # of those records, how many went straight to the ledger
        self._settling: list[asyncio.Future[None]] = []
        self._listeners: list[asyncio.Future[Pulse | None]] = []
        self._report = NO_REPORT

    def hold(self, claim: Claim, choices: Choices) -> asyncio.Future[Answer]:
        """With no choices, it only checks the limits. Whatever comes of it, `settle` has to follow."""
        if self._away or self._outbox.full:
            raise unmetered()
        answer = self._loop.create_future()
        self._asks.append((claim, choices, answer))
        self._work.set()
        return answer

    def settle(self, claim: Claim, record: Record | None) -> asyncio.Future[None]:
        """Done once the record has left this process, or Redis is known to be away."""
        if self._holding.pop(claim.id, None):
            self._ended.append((claim, claim.releasing(record)))
        if record is not None:
            self._records.append(record)
        settled = self._loop.create_future()
        if self._away:
            settled.set_result(None)
        else:
            self._settling.append(settled)
            self._work.set()
        return settled

    async def beat(self, report: tuple[bytes, bytes, bytes] | None = None) -> Pulse | None:
        """A report renews the lease. None while Redis is away."""
        if self._away:
            return None
        self._report = report or self._report
        self._listeners.append(pulse := self._loop.create_future())
        self._work.set()
        return await pulse

    async def run(self) -> None:
        while True:
            try:
                await self._join()
                self.open = True
                await self._serve()
            except (RedisError, OSError, DatabaseAway, Stale) as error:
                # A lost connection alone fails nobody: only a failure to make the next does.
                if not self.open or isinstance(error, ResponseError):
                    self._give_up(error)
                    await asyncio.sleep(RETRY_SECONDS)
                self.open = False

    async def _connect(self) -> None:
        self._redis.close()
        self._redis = Wire()
        await self._redis.connect(self._url)

    async def _serve(self) -> None:
        while True:
            self._work.clear()
            if self._asks or self._ended or self._records or self._settling:
                await self._exchange()
            if self._listeners:
                await self._beat()
            await self._work.wait()

    async def _exchange(self) -> None:
        """Nothing leaves the lists until Redis has answered, so after a failure it is all sent again."""
        now, asks = time.time(), self._asks[:]
        ended, recorded, settling = len(self._ended), len(self._records), self._settling[:]
        holds = [claim.asking(choices, now) for claim, choices, _ in asks]
        batch = scripts.batch([release for _, release in self._ended], self._records, holds)
        answering = self._redis.ask("EVALSHA", self._script, 0, self._epoch, self.gateway, *batch)
        for settled in settling:
            if not settled.done():
                settled.set_result(None)
        answers = await answering
        if answers is None:
            raise Stale
        if recorded:
            self._outbox.add(Batch(answers[0], self._loop.time(), batch[1]))
        del self._asks[: len(asks)], self._ended[:ended], self._records[:recorded]
        del self._settling[: len(settling)]
        self._booked = 0
        for (claim, choices, future), fields in zip(asks, answers[1:], strict=True):
            answer = Answer(*fields)
            if answer.verdict == Verdict.GRANTED:
                claim.replica, claim.tokens = str(choices[2 * answer.detail]), answer.tokens
                claim.amount = claim.fixed + claim.each * answer.tokens if answer.budget_left >= 0 else 0
                self._holding[claim.id] = claim
            if future.done():
                self.settle(claim, None)  # its client has left
            else:
                future.set_result(answer)

    async def _beat(self) -> None:
        listeners, report, self._report = self._listeners[:], self._report, NO_REPORT
        fields = await self._redis.ask(
            "EVAL", scripts.BEAT, 0, self._epoch, self.gateway, LEASE_SECONDS, *report
        )
        if fields is None:
            raise Stale
        pulse = Pulse(*fields)
        del self._listeners[: len(listeners)]
        for listener in listeners:
            if not listener.done():
                listener.set_result(pulse)
        self._outbox.drop_through(pulse.drained)
        if pulse.lapsed:
            self._errands.start("end lapsed holds", lambda: self._errands.run(self._source.end_lapsed_holds))
        if self._outbox.batches and self._outbox.batches[0].sent < self._loop.time() - UNBOOKED_SECONDS:
            self._errands.start("book usage", self._rebuild)

    async def _rebuild(self, unsent: tuple[Record, ...] = ()) -> None:
        batches = list(self._outbox.batches)
        await self._errands.run(self._source.rebuild, chain(records_of(batches), unsent))
        self._outbox.drop(batches)

    async def _server(self) -> bytes:
        """What tells one run of Redis from the next."""
        with suppress(ResponseError):  # some hosted ones hide it
            return (await self._redis.ask("INFO", "server")).partition(b"run_id:")[2][:40]
        return b""

    async def _join(self) -> None:
        await self._connect()
        self._script = await self._redis.ask("SCRIPT", "LOAD", scripts.EXCHANGE)
        terms = (self.gateway, await self._server(), secrets.token_hex(8), LEASE_SECONDS, OPENING_MS)
        epoch, pause_ms = await self._redis.ask("EVAL", scripts.JOIN, 0, *terms)
        opens = self._loop.time() + pause_ms / 1000
        wanted = self._holding
        if epoch != self._epoch:
            # What has ended is counted from the ledger, and its holds, if they are still there, cost nothing.
            ended, unsent = len(self._ended), tuple(self._records)
            await self._rebuild(unsent)
            del self._ended[:ended], self._records[: len(unsent)]
            self._booked = 0
            wanted = {claim.id: claim for claim, _ in self._ended} | self._holding
        if self._away:
            log.warning("Serving again")
        self._away = False
        await self._mend_holds(epoch, dict(wanted))
        self._epoch = epoch
        await asyncio.sleep(opens - self._loop.time())

    async def _mend_holds(self, epoch: bytes, wanted: dict[str, Claim]) -> None:
        """Redis may have lost holds, or have granted some whose answer never came."""
        fields = [field.decode() for field in await self._redis.ask("HGETALL", names.holds(self.gateway))]
        stored = dict(zip(fields[::2], fields[1::2], strict=True))
        known = wanted.keys() | {claim.id for claim, _ in self._ended}
        releases = [Note.read(call, stored[call]).releasing() for call in stored.keys() - known]
        holds = [claim.restoring() for call, claim in wanted.items() if call not in stored]
        batch = scripts.batch(releases, (), holds)
        if await self._redis.ask("EVALSHA", self._script, 0, epoch, self.gateway, *batch) is None:
            raise Stale

    def _give_up(self, error: Exception) -> None:
        if not self._away:
            log.error("Refusing requests, because they can't be metered: %s", str(error) or "Redis is silent")
        self._away = True
        for _, _, answer in self._asks:
            if not answer.done():
                answer.set_exception(unmetered())
        waiting: list[asyncio.Future[Any]] = [*self._settling, *self._listeners]
        for future in waiting:
            if not future.done():
                future.set_result(None)
        self._asks, self._settling, self._listeners = [], [], []
        if self._outbox.batches or len(self._records) > self._booked:
            self._errands.start("book usage without Redis", self._book)

    async def _book(self) -> None:
        batches, unsent = list(self._outbox.batches), self._records[:]
        await self._errands.run(self._source.book, chain(records_of(batches), unsent))
        self._outbox.drop(batches)
        self._booked = len(unsent) if self._away else 0

    async def close(self) -> None:
        """After `run` has been cancelled."""
        with suppress(RedisError, OSError, Stale):
            self._asks.clear()
            await self._connect()
            await self._exchange()
            await self._redis.ask("EVAL", scripts.LEAVE, 0, self.gateway)
        self._redis.close()
        if self._outbox.batches or self._records:
            await self._errands.start("book the last usage", self._book)
