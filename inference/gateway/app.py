"""The gateway's routes."""

import asyncio
import logging
import os
import signal
from hashlib import sha256
from itertools import count
from urllib.parse import unquote

import orjson

from inference.gateway.answering import Answering
from inference.gateway.calls import BODY_SECONDS, Call, Message, Receive, Send
from inference.gateway.claims import Claim
from inference.gateway.counting import Counters
from inference.gateway.directory import Grant, Route, Source
from inference.gateway.errands import Errands
from inference.gateway.forwarding import forward
from inference.gateway.inquiries import OPERATIONS, Inquiry, Operation, read_document
from inference.gateway.journal import Journal
from inference.gateway.knowledge import Knowledge
from inference.gateway.refusals import (
    Refusal,
    closed_account,
    restarting,
    unknown_key,
    unknown_model,
    unmetered,
)
from inference.gateway.room import Room
from inference.gateway.sharing import check_regions, confine
from inference.gateway.upkeep import Upkeep
from inference.gateway.visits import Visit

log = logging.getLogger(__name__)

LAST_CALLS_SECONDS = 2


def _described(route: Route) -> dict[str, object]:
    return {"id": route.name, "object": "model", "created": route.created, "owned_by": "moorage"}


def _require(method: str, allowed: str) -> None:
    if method != allowed:
        raise Refusal(405, "wrong_method", f"Use {allowed} here.", headers=[(b"allow", allowed.encode())])


class Gateway:
    def __init__(self, redis_url: str, source: Source, salt: bytes) -> None:
        self._redis_url, self._source, self._salt = redis_url, source, salt
        self._calls: set[Call] = set()
        self._numbers, self._room = count(1), Room()
        self.draining = False  # once set, it still answers whatever arrives, but says that it isn't ready
        self.journal = Journal()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._live(receive, send)
        call = Call(f"{self._prefix}{next(self._numbers):x}", receive, send, self._room)
        self._calls.add(call)
        try:
            try:
                await self._route(scope, call)
            except Refusal as refusal:
                self.journal.refused(scope, call, refusal)
                await call.refuse(refusal)
        except asyncio.CancelledError:
            if call.overdue and not call.begun:
                message = f"The body came too slowly. Send it within {BODY_SECONDS} s, or at 50 kB a second."
                await call.refuse(Refusal(408, "request_timeout", message))
            elif not (call.left or call.begun):
                await call.refuse(restarting())
        except Exception:
            call.status = 500
            self.journal.name(scope, call)  # the server logs it
            raise
        finally:
            self._calls.discard(call)
            call.close()
            if call.key:  # not a probe
                self.journal.statuses[call.status] += 1
                if self.journal.verbose:
                    self.journal.ended(scope, call)
        return None

    async def _route(self, scope: Message, call: Call) -> None:
        path, method, bearer, length, chunked = scope["path"], scope["method"], b"", b"", False
        for name, value in scope["headers"]:
            if name == b"authorization":
                bearer = value[7:].strip() if value[:7].lower() == b"bearer " else b""
            elif name == b"content-length":
                length = value
            elif name == b"transfer-encoding":
                chunked = True
        call.unread = chunked or length not in (b"", b"0")
        operation = OPERATIONS.get(path)
        if operation is None and not path.startswith(("/v1/models", "/services/")):
            return await self._answer_stranger(path, call)

        call.key = sha256(bearer).digest()
        grant = self._knowledge.grant(call.key) or await self._new_grant(call)
        if grant.account.closed:
            raise closed_account(grant.account.closed)
        call.tenant = grant.account.tenant
        if operation is not None:
            _require(method, "POST")
            return await (await self._read(operation, grant, call, length)).run()
        if path.startswith("/services/"):
            return await self._serve(scope, grant, call, length)
        _require(method, "GET")
        return await self._list_models(path, grant, call)

    async def _answer_stranger(self, path: str, call: Call) -> None:
        if path not in ("/livez", "/readyz", "/healthz"):
            routes = ", ".join(["/v1/models", *OPERATIONS])
            raise Refusal(404, "unknown_url", f"There is nothing at {path[:200]}. The routes are: {routes}.")
        if path == "/readyz" and self.draining:
            raise restarting()
        if path != "/livez" and not (self._counters.open and self._knowledge.complete):
            raise unmetered()
        await call.reply(200, b'{"status":"ok"}')

    async def _new_grant(self, call: Call) -> Grant:
        call.deadline += BODY_SECONDS
        await self._knowledge.catch_up()
        if grant := self._knowledge.grant(call.key):
            return grant
        raise unknown_key() if self._knowledge.complete else unmetered()

    async def _new_model(self, grant: Grant, name: str, call: Call) -> Route:
        call.deadline += BODY_SECONDS
        await self._knowledge.catch_up()
        if route := self._knowledge.routes.model(grant, name):
            return route
        raise unknown_model(name) if self._knowledge.complete else unmetered()

    async def _read(self, operation: Operation, grant: Grant, call: Call, length: bytes) -> Answering:
        """Apart, so that the parsed body is gone before the answer begins."""
        raw = await call.body(length)
        document = read_document(raw)
        name = document["model"]
        route = self._knowledge.routes.model(grant, name) or await self._new_model(grant, name, call)
        check_regions(route, grant.account)
        if route.engine:
            confine(document, route, call.tenant, self._salt)
        visit = Visit(self._knowledge, self._counters, call, Claim(call.id, grant, route))
        return Answering(visit, Inquiry(operation, document, len(raw), route), self._salt)

    async def _list_models(self, path: str, grant: Grant, call: Call) -> None:
        await self._knowledge.catch_up()
        if name := path.removeprefix("/v1/models").removeprefix("/"):
            route = self._knowledge.routes.model(grant, name) or await self._new_model(grant, name, call)
            return await call.reply(200, orjson.dumps(_described(route)))
        models = [_described(route) for route in self._knowledge.routes.models(grant)]
        return await call.reply(200, orjson.dumps({"object": "list", "data": models}))

    async def _serve(self, scope: Message, grant: Grant, call: Call, length: bytes) -> None:
        _, _, project, name, rest = (*scope["raw_path"].split(b"/", 4), b"", b"")[:5]
        named = unquote(project), unquote(name)
        body = await call.body(length)
        if self._knowledge.routes.service(grant, *named) is None:
            await self._knowledge.catch_up()
        if (route := self._knowledge.routes.service(grant, *named)) is None:
            message = f"There is no service {'/'.join(named)[:150]!r} that this key can use."
            raise Refusal(404, "service_not_found", message)
        visit = Visit(self._knowledge, self._counters, call, Claim(call.id, grant, route))
        await forward(scope, visit, rest, body)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        errands = Errands()
        counters = self._counters = Counters(self._redis_url, self._source, errands)
        self._prefix = f"req_{counters.gateway}"
        self._knowledge = Knowledge(self._source, counters, errands)
        upkeep = Upkeep(self._source, errands, counters, self._knowledge, self._calls)
        duties = [*map(asyncio.create_task, (counters.run(), upkeep.beat(), upkeep.watch_calls()))]
        for duty in duties:
            duty.add_done_callback(_stop_if_failed)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        for _ in range(LAST_CALLS_SECONDS * 100):
            if self._calls:
                await asyncio.sleep(0.01)
        for duty in duties:
            duty.cancel()
        await asyncio.wait(duties)
        self._knowledge.close()
        await counters.close()
        errands.close()
        await send({"type": "lifespan.shutdown.complete"})


def _stop_if_failed(duty: asyncio.Task[None]) -> None:
    """Without one of its duties a gateway would hang, or honour revoked keys. Better that it is restarted."""
    if not duty.cancelled():
        log.critical("The gateway is stopping", exc_info=duty.exception())
        os.kill(os.getpid(), signal.SIGTERM)
