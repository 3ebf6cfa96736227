"""A call's way to a replica: its limits, its place in the line, and another try if one fails."""

import asyncio
from time import monotonic

from inference.gateway.calls import Call, Wait
from inference.gateway.claims import Answer, Claim, Verdict
from inference.gateway.connections import Broken, Connection
from inference.gateway.counting import Counters
from inference.gateway.desks import Desk
from inference.gateway.knowledge import Knowledge
from inference.gateway.limits import limit_headers, over_limit
from inference.gateway.lines import HELD_SECONDS
from inference.gateway.links import Link
from inference.gateway.records import Record
from inference.gateway.refusals import Refusal, closed_account, unknown_key, unknown_model

MOST_TRIES = 3
ENGINE_SECONDS = 1800  # of silence. An answer that isn't streamed is silent until it is whole
FAILING_RETRY_SECONDS = 30


class Visit:
    __slots__ = ("_counters", "_knowledge", "call", "claim", "connection", "desk", "failed", "link", "sent")

    def __init__(self, knowledge: Knowledge, counters: Counters, call: Call, claim: Claim) -> None:
        self._knowledge, self._counters, self.call, self.claim = knowledge, counters, call, claim
        self.desk: Desk = knowledge.desks[claim.route.id]
        self.link: Link
        self.connection: Connection | None = None
        self.failed: tuple[Link, ...] = ()
        self.sent = 0.0  # when an engine got the request; 0 while none has it

    async def admit(self) -> Answer:
        """Take a hold, and a slot on `link`, waiting for them if need be."""
        call, claim, desk = self.call, self.claim, self.desk
        call.waiting_for, call.deadline = Wait.TURN, call.arrived + claim.route.patience
        if self.failed:
            call.expect(Wait.TURN, claim.route.patience)
        links, choices = ((), ()) if desk.line.size and not self.failed else desk.choices(self.failed)
        answer = await self._counters.hold(claim, choices)
        if not claim.counted:
            call.headers += limit_headers(claim, answer)
        if answer.verdict > Verdict.HELD:
            raise over_limit(claim, answer)
        if not claim.counted:
            # From here on the endpoint is in use: a request that its limits refuse loads no model.
            claim.counted = desk.used = True
            desk.calls += 1
        if answer.verdict != Verdict.GRANTED:
            return await self._wait(tried=bool(links))
        self.link = links[answer.detail]
        return answer

    def _crowded(self) -> Refusal:
        message = f"Too many requests are waiting for {self.claim.route.name}. Try again shortly."
        return Refusal(429, "queue_full", message, retry_after=1)

    def _check_again(self) -> None:
        """Much can change while it waits."""
        claim, desk = self.claim, self.desk
        if (grant := self._knowledge.grant(self.call.key)) is None:
            raise unknown_key()
        if grant.account.closed:
            raise closed_account(grant.account.closed)
        claim.grant, route = grant, self._knowledge.routes.by_id.get(claim.route.id)
        if route is None or not (route.service_of or self._knowledge.routes.model(grant, route.name)):
            raise unknown_model(claim.route.name)
        if route.failing and not desk.ready:
            message = f"{route.name} is not available. {route.failing}"
            raise Refusal(503, "model_unavailable", message, retry_after=FAILING_RETRY_SECONDS)

    async def _wait(self, *, tried: bool) -> Answer:
        claim, desk, line = self.claim, self.desk, self.desk.line
        self._check_again()
        if (waiter := line.join(claim.grant, desk.route.queue, monotonic())) is None:
            raise self._crowded()
        served, free = False, int(not tried and bool(desk.ready) and line.size == 1)
        try:
            while True:
                turn = waiter.turn = asyncio.get_running_loop().create_future()
                line.call_next(free, monotonic())
                await turn
                if waiter.displaced:
                    raise self._crowded()
                free = 1  # if this one comes to nothing, the next may
                self._check_again()
                links, choices = desk.choices(self.failed)
                answer = await self._counters.hold(claim, choices)
                if answer.verdict == Verdict.GRANTED:
                    self.link, served, free = links[answer.detail], True, answer.free_slots
                    return answer
                if answer.verdict > Verdict.HELD:
                    self.call.headers[1:] = limit_headers(claim, answer)
                    raise over_limit(claim, answer)
                if waiter.displaced:
                    raise self._crowded()
                if answer.verdict == Verdict.HELD:
                    waiter.flow.resumes = monotonic() + HELD_SECONDS
                else:
                    free = 0
        finally:
            line.leave(waiter, served=served)
            line.call_next(free, monotonic())

    async def ask(self, head: bytes, body: bytes, *, reuse: bool = True) -> bytes:
        """Returns the first of the answer's body, and leaves the rest in `connection`. Raises Broken."""
        self.call.expect(Wait.ENGINE, ENGINE_SECONDS)
        connection = self.link.idle() if reuse else None
        while True:
            connection = self.connection = connection or await self.link.connect()
            try:
                self.sent = monotonic()
                connection.request(head, body)
                return await connection.read()
            except Broken:
                # An engine may close an idle connection just as it is taken.
                if connection.requests == 1 or connection.status:
                    raise
                connection, self.sent = None, 0

    def may_retry(self, *, broken: bool) -> bool:
        """Give up on this replica. Whether another, or after a break its replacement, is worth trying."""
        self.failed, self.sent = (*self.failed, self.link), 0
        if broken:
            self.link.doubt()
        others = any(link not in self.failed for link in self.desk.ready)
        self.leave(None)
        return len(self.failed) < MOST_TRIES and (others or (broken and bool(self.link.target.secret)))

    def leave(self, record: Record | None, *, finished: bool = False) -> asyncio.Future[None]:
        """Unless the engine has `finished`, it is told to stop."""
        if (connection := self.connection) is not None:
            self.connection = None
            if finished or connection.done:
                connection.release()
            else:
                connection.close()
        settled = self._counters.settle(self.claim, record)
        if self.claim.replica and (line := self.desk.line).size:
            line.resume(self.claim.grant.account.project)
            line.call_next(1, monotonic())
        return settled

    def end(self) -> None:
        if self.claim.counted:
            self.desk.calls -= 1
            self.desk.used = True

    def overdue(self) -> Refusal:
        name = self.claim.route.name
        if self.call.waiting_for is Wait.ENGINE:
            return Refusal(504, "engine_timeout", f"{name} has said nothing for {ENGINE_SECONDS} s.")
        why = "has been busy" if self.desk.ready else "has not come up"
        message = f"{name} {why} in the {self.claim.route.patience:g} s that a request may wait."
        return Refusal(503, "model_unavailable", message, retry_after=5)


def unreachable(name: str) -> Refusal:
    return Refusal(502, "engine_unreachable", f"{name} did not answer. Try again.", retry_after=1)
