"""What a gateway does between requests: deadlines, lines, its lease and its reports."""

import asyncio
from collections.abc import Collection
from itertools import count
from time import monotonic, time

import orjson

from inference.gateway.calls import Call
from inference.gateway.counting import Counters
from inference.gateway.directory import Source
from inference.gateway.errands import Errands
from inference.gateway.knowledge import Knowledge

BEAT_SECONDS = 0.1  # and so how soon a revoked key is heard of
BEATS_A_REPORT = 5
LINE_SECONDS = 0.025  # another gateway's slots come free without a word to this one
CHECKS_A_BEAT = 4


class Upkeep:
    def __init__(
        self,
        source: Source,
        errands: Errands,
        counters: Counters,
        knowledge: Knowledge,
        calls: Collection[Call],
    ) -> None:
        self._source, self._errands, self._counters = source, errands, counters
        self._knowledge, self._calls = knowledge, calls
        self._cold: set[int] = set()  # the endpoints that are waited for, and have no replica

    async def watch_calls(self) -> None:
        for turn in count():
            await asyncio.sleep(LINE_SECONDS)
            now = monotonic()
            for desk in self._knowledge.desks.values():
                if desk.line.size and desk.ready and not desk.line.anyone_trying():
                    desk.line.call_next(1, now)
            if turn % CHECKS_A_BEAT == 0:
                for call in self._calls:
                    if now - call.arrived > LINE_SECONDS:
                        call.check(now)

    def _report(self) -> tuple[bytes, bytes, bytes]:
        now, desks = monotonic(), self._knowledge.desks.values()
        busy = [desk for desk in desks if desk.used or desk.calls]
        for desk in busy:
            desk.used = False
        return (
            orjson.dumps([desk.report(now) for desk in {*busy, *(d for d in desks if d.down)}]),
            orjson.dumps({str(desk.route.id): f"{time():.3f}" for desk in busy}),
            orjson.dumps({call.id: call.produced for call in self._calls if call.produced}),
        )

    async def beat(self) -> None:
        for turn in count():
            cold = {pk for pk, desk in self._knowledge.desks.items() if desk.line.size and not desk.ready}
            wanted, self._cold = cold - self._cold, cold
            report = self._report() if wanted or turn % BEATS_A_REPORT == 0 else None
            self._knowledge.follow(await self._counters.beat(report))
            if wanted:
                self._errands.start(
                    "ask for replicas", lambda: self._errands.run(self._source.ask_for_replicas)
                )
            await asyncio.sleep(BEAT_SECONDS)
