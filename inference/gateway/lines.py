"""The requests that wait for one endpoint, in an order that is fair between tenants.

It is weighted fair queueing: each of a tenant's requests stands a step behind its last, and the step is
shorter for a higher priority. So a tenant with a thousand waiting delays another's one by a single turn.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from inference.gateway.directory import Grant

HELD_SECONDS = 0.1


@dataclass(slots=True, eq=False)
class Flow:
    """One project's waiters, apart from the others' so that its budget holds up nobody else."""

    tenant: int
    project: int
    background: bool
    waiters: deque["Waiter"] = field(default_factory=deque)
    resumes: float = 0


@dataclass(slots=True, eq=False)
class Waiter:
    flow: Flow
    rank: tuple[bool, float]
    since: float
    turn: asyncio.Future[None] | None = None  # None while it is trying for a slot
    displaced: bool = False

    def rouse(self) -> None:
        if self.turn is not None and not self.turn.done():
            self.turn.set_result(None)
        self.turn = None


class Line:
    def __init__(self) -> None:
        self.size = 0
        self._flows: dict[tuple[int, bool], Flow] = {}
        self._served = 0.0  # the place of the last that got a slot

    def join(self, grant: Grant, room: int, now: float) -> Waiter | None:
        """When the line is full, whoever would be served last leaves it. None if that is this one."""
        account, background = grant.account, grant.background
        theirs = (f for f in self._flows.values() if (f.tenant, f.background) == (account.tenant, background))
        behind = max([self._served, *(flow.waiters[-1].rank[1] for flow in theirs)])
        rank = background, behind + 1 / (1 + account.priority)
        if self.size >= room:
            last = max((flow.waiters[-1] for flow in self._flows.values()), key=lambda waiter: waiter.rank)
            if rank >= last.rank:
                return None
            self.leave(last)
            last.displaced = True
            last.rouse()
        fresh = Flow(account.tenant, account.project, background)
        flow = self._flows.setdefault((account.project, background), fresh)
        flow.waiters.append(Waiter(flow, rank, now))
        self.size += 1
        return flow.waiters[-1]

    def leave(self, waiter: Waiter, *, served: bool = False) -> None:
        if waiter.displaced:
            return
        flow = waiter.flow
        flow.waiters.remove(waiter)
        self.size -= 1
        if not flow.waiters:
            del self._flows[flow.project, flow.background]
        if served and not flow.background:
            self._served = max(self._served, waiter.rank[1])

    def call_next(self, count: int, now: float) -> None:
        """They keep their places while they try."""
        for _ in range(min(count, self.size)):
            heads = (
                next((waiter for waiter in flow.waiters if waiter.turn is not None), None)
                for flow in self._flows.values()
                if flow.resumes <= now
            )
            first = min(filter(None, heads), key=lambda waiter: (waiter.rank, waiter.since), default=None)
            if first is None:
                return
            first.rouse()

    def call_all(self) -> None:
        for flow in self._flows.values():
            for waiter in flow.waiters:
                waiter.rouse()

    def anyone_trying(self) -> bool:
        return any(flow.waiters[0].turn is None for flow in self._flows.values())

    def resume(self, project: int) -> None:
        """It has just given some of its budget back."""
        for background in (False, True):
            if flow := self._flows.get((project, background)):
                flow.resumes = 0

    def pressure(self, now: float) -> tuple[int, float]:
        """How many wait for a slot, and not for their own budget, and for how long the first has."""
        flows = [flow for flow in self._flows.values() if flow.resumes < now - 2 * HELD_SECONDS]
        since = min((flow.waiters[0].since for flow in flows), default=now)
        return sum(len(flow.waiters) for flow in flows), now - since
