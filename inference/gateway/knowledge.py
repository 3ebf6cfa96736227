"""A gateway's copy of the directory, kept fresh."""

import asyncio
from functools import partial
from time import monotonic, time

from inference.gateway.counting import Counters, Pulse
from inference.gateway.desks import Desk
from inference.gateway.directory import Grant, Routes, Source
from inference.gateway.errands import Errands
from inference.gateway.names import Part

# For what nobody announces, such as the end of a contract, or a change whose announcement was lost.
REREAD_SECONDS = 5
CATCH_UP_SECONDS = 2


class Knowledge:
    def __init__(self, source: Source, counters: Counters, errands: Errands) -> None:
        self._source, self._counters, self._errands = source, counters, errands
        self._grants: dict[bytes, Grant] = {}
        self.routes = Routes()
        self.desks: dict[int, Desk] = {}
        self._read: dict[Part, tuple[bytes | None, float]] = {}  # which version, and when

    @property
    def complete(self) -> bool:
        return len(self._read) == len(Part)

    def grant(self, digest: bytes) -> Grant | None:
        grant = self._grants.get(digest)
        return grant if grant is not None and grant.expires > time() else None

    async def _reread(self, part: Part, version: bytes | None) -> None:
        if part is Part.KEYS:
            self._grants = await self._errands.run(self._source.grants)
        else:
            self._adopt(Routes(await self._errands.run(self._source.routes)))
        self._read[part] = version, monotonic()

    def _adopt(self, routes: Routes) -> None:
        self.routes = routes
        for gone in self.desks.keys() - routes.by_id.keys():
            self.desks.pop(gone).close()
        for route in routes.by_id.values():
            if route.id not in self.desks:
                self.desks[route.id] = Desk(route)
            elif route != self.desks[route.id].route:
                self.desks[route.id].update(route)

    def follow(self, pulse: Pulse | None) -> list[asyncio.Task[None]]:
        """Start to read whatever is out of date. Whatever was read while Redis was away is read again."""
        versions = {Part.KEYS: pulse and pulse.keys, Part.ROUTES: pulse and pulse.routes}
        return [
            self._errands.start(f"read the {part}", partial(self._reread, part, version))
            for part, version in versions.items()
            for known, when in [self._read.get(part, (None, -REREAD_SECONDS))]
            if known != version or monotonic() - when >= REREAD_SECONDS
        ]

    async def catch_up(self) -> None:
        """Before refusing a key or a name: it may have been made a moment ago."""
        pulse = await self._counters.beat()
        for _ in range(2):  # a reading that was already under way may have missed it
            if reading := self.follow(pulse):
                _, unfinished = await asyncio.wait(reading, timeout=CATCH_UP_SECONDS)
                if unfinished:
                    return

    def close(self) -> None:
        self._adopt(Routes())
