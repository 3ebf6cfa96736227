"""Relaying a model's answer, and metering it."""

import asyncio
from hashlib import blake2b
from time import monotonic

import orjson

from inference.gateway import llama_cpp
from inference.gateway.calls import READER_SECONDS, Wait
from inference.gateway.connections import Broken, Connection
from inference.gateway.directory import LLAMA_CPP
from inference.gateway.estimates import output_of
from inference.gateway.events import Events, Usage, usage_in
from inference.gateway.inquiries import UNBOUNDED_OUTPUT, Inquiry
from inference.gateway.records import Outcome, Record
from inference.gateway.refusals import Refusal, from_engine, restarting
from inference.gateway.visits import ENGINE_SECONDS, Visit, unreachable

MOST_ANSWER_BYTES = 100_000_000
MOST_TEMPLATE_TOKENS = 4096
REQUEST = (
    b"POST %b%b HTTP/1.1\r\n%bcontent-type: application/json\r\naccept-encoding: identity\r\n"
    b"content-length: %d\r\n\r\n"
)
STREAM = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)


class Answering:
    """The client gets the end of an answer only after its usage has been sent to Redis, so that nothing which
    looked whole to a client is ever left to an estimate."""

    __slots__ = ("_events", "_first_byte", "_inquiry", "_settled", "_visit")

    def __init__(self, visit: Visit, inquiry: Inquiry, salt: bytes) -> None:
        self._visit, self._inquiry = visit, inquiry
        self._events: Events | None = None
        self._first_byte = 0.0
        self._settled = False
        claim, route = visit.claim, visit.claim.route
        claim.input = inquiry.input_estimate
        template = visit.desk.template_tokens.get(claim.grant.account.project, 0)
        claim.fixed = (inquiry.input_bound + template) * route.input_cost
        if inquiry.operation.limits:
            claim.each = inquiry.choices * route.output_cost
            claim.most = inquiry.limit or route.context or UNBOUNDED_OUTPUT
            claim.most = min(claim.most, route.context or claim.most)
            claim.least = claim.most if inquiry.limit else 1
        if inquiry.chat:
            # Keyed, so that nobody who reads Redis can test a guess at a prompt.
            theirs = b"%d %d %b" % (claim.grant.account.project, route.id, inquiry.chat)
            claim.chat, claim.continues = (
                blake2b(theirs, digest_size=12, key=salt).hexdigest(),
                inquiry.continues,
            )

    async def run(self) -> None:
        visit, call = self._visit, self._visit.call
        try:
            data, streamed = await self._reach()
            self._first_byte = monotonic()
            call.occupy(0)
            self._inquiry.forget()
            await (self._stream(data) if streamed else self._reply(data))
        except Refusal as refusal:
            code = refusal.error["code"]
            # A full queue is the client's doing only while some replica serves.
            stranded = code == "queue_full" and not visit.desk.ready
            if stranded or (refusal.status >= 500 and code != "metering_unavailable"):
                self._settle(Outcome.UNSERVED, (0, 0))
            raise
        except asyncio.CancelledError:
            if self._settled:
                raise
            if call.left or (call.overdue and call.waiting_for is Wait.READER):
                if visit.sent:
                    self._settle(Outcome.ABANDONED)
                raise
            why = visit.overdue() if call.overdue else restarting()
            if not call.begun:
                self._settle(Outcome.UNSERVED, (0, 0))
                raise why from None
            await self._break_off(why)
        finally:
            if not self._settled:
                visit.leave(None)
            visit.end()

    def _most_output(self, *, capped: bool) -> int:
        """The limit to give a request that has none, where the model's context is not limit enough."""
        claim, inquiry = self._visit.claim, self._inquiry
        context = claim.route.context
        if inquiry.limit or not capped or not claim.each or claim.tokens == context:
            return 0
        # Some engines refuse a limit that would pass their context.
        room = max(context - inquiry.input_bound, context // 8) if context else claim.tokens
        return min(claim.tokens, room)

    async def _reach(self) -> tuple[bytes, bool]:
        """A whole answer, or the first of a stream. Until then, another replica can be tried."""
        visit, inquiry = self._visit, self._inquiry
        while True:
            answer = await visit.admit()
            body, link = inquiry.body(self._most_output(capped=answer.budget_left >= 0)), visit.link
            head = REQUEST % (link.path, inquiry.operation.path.encode(), link.headers, len(body))
            try:
                data = await visit.ask(head, body)
                connection = visit.connection
                assert connection is not None
                status = connection.status
                if status == 200 and connection.header(b"content-type").startswith(b"text/event-stream"):
                    return data, True
                data = await self._whole(connection, data)
            except Broken:
                if visit.may_retry(broken=True):
                    continue
                raise unreachable(visit.claim.route.name) from None
            if status == 200:
                return data, False
            refusal = from_engine(status, data)
            if visit.claim.route.engine == LLAMA_CPP:
                refusal = llama_cpp.blamed(refusal)
            if refusal.status < 500 and status != 429:
                self._settle(Outcome.REJECTED, (0, 0))
            elif visit.may_retry(broken=False):
                continue
            raise refusal

    async def _whole(self, connection: Connection, first: bytes) -> bytes:
        pieces, size = [first], len(first)
        while piece := await connection.read():
            pieces.append(piece)
            self._visit.call.occupy(size := size + len(piece))
            if size > MOST_ANSWER_BYTES:
                self._settle(Outcome.ABANDONED)
                message = f"The answer is over {MOST_ANSWER_BYTES // 10**6} MB. Ask for less at a time."
                raise Refusal(400, "answer_too_large", message)
        return b"".join(pieces)

    async def _reply(self, data: bytes) -> None:
        visit = self._visit
        try:
            answer = orjson.loads(data)
        except ValueError:
            raise Refusal(502, "engine_error", "The engine's answer is not JSON.") from None
        if usage := usage_in(answer):
            visit.desk.time_answer(usage[1], self._first_byte - visit.sent)
        else:
            visit.call.produced = output_of(answer)
        del answer
        await self._settle(Outcome.ANSWERED, usage)
        await visit.call.reply(200, data)

    async def _stream(self, data: bytes) -> None:
        visit, call, connection = self._visit, self._visit.call, self._visit.connection
        assert connection is not None
        named, wants_usage = self._inquiry.operation.named_events, self._inquiry.wants_usage
        events = self._events = Events(named=named, wants_usage=wants_usage)
        visit.desk.time_first_byte(call.arrived, self._first_byte)
        await call.begin(200, STREAM)
        numbered = llama_cpp.Numbering() if named and visit.claim.route.engine == LLAMA_CPP else None
        stalled = 0.0
        try:
            while data:
                passed = numbered(events.feed(data)) if numbered else events.feed(data)
                if events.ended:
                    break
                call.produced, began = events.produced, monotonic()
                if passed:
                    await call.write(passed)
                now = monotonic()
                # In all, or a client that reads a little now and then could keep its slot for ever.
                if (stalled := stalled + now - began) > READER_SECONDS:
                    slow = Refusal(408, "reader_too_slow", "The stream was read too slowly.")
                    return await self._break_off(slow, Outcome.ABANDONED)
                call.waiting_for, call.deadline = Wait.ENGINE, now + ENGINE_SECONDS
                data = await connection.read()
            else:
                passed = events.finish()
        except (Broken, ValueError):
            passed = b""
        if not events.ended:
            message = f"{visit.claim.route.name} stopped before its answer was complete."
            return await self._break_off(Refusal(502, "engine_stopped", message))
        call.produced = events.produced
        await self._settle(Outcome.BROKEN if events.failed else Outcome.ANSWERED, events.usage)
        return await call.write(passed, more=False)

    async def _break_off(self, refusal: Refusal, outcome: Outcome = Outcome.BROKEN) -> None:
        await self._settle(outcome)
        event = refusal.as_event(named=self._inquiry.operation.named_events)
        await self._visit.call.write(event, more=False)

    def _estimate(self, outcome: Outcome, now: float) -> Usage:
        visit, claim, produced = self._visit, self._visit.claim, self._visit.call.produced
        if outcome is Outcome.BROKEN and not produced:
            return 0, 0
        if outcome is Outcome.ABANDONED and self._events is None:
            produced = int(visit.desk.tokens_a_second * (now - visit.sent))
        return claim.input, min(produced, claim.tokens * self._inquiry.choices)

    def _settle(self, outcome: Outcome, usage: Usage | None = None) -> asyncio.Future[None]:
        visit, inquiry, now = self._visit, self._inquiry, monotonic()
        claim, call, route = visit.claim, visit.call, visit.claim.route
        usage = usage or (self._events.usage if self._events else None)
        read, written = usage or self._estimate(outcome, now)
        if route.private:
            read = min(read, inquiry.input_bound + MOST_TEMPLATE_TOKENS)
            written = min(written, claim.tokens * inquiry.choices)
        project, known = claim.grant.account.project, visit.desk.template_tokens
        if inquiry.plain and read > inquiry.input_bound:
            known[project] = min(max(read - inquiry.input_bound, known.get(project, 0)), MOST_TEMPLATE_TOKENS)
        record = Record(
            call.id,
            project,
            claim.grant.key,
            route.id,
            claim.started,
            int(1000 * (now - call.arrived)),
            int(1000 * (self._first_byte - call.arrived)) if self._first_byte else None,
            outcome,
            read,
            written,
            read * route.input_cost + written * route.output_cost,
            usage is None,
            self._events is not None,
        )
        self._settled = True
        return visit.leave(record, finished=outcome is Outcome.ANSWERED)
