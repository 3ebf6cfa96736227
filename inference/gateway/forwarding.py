"""Passing a request on to a tenant's own service. Its GPUs are metered as any workload's are."""

import asyncio

from inference.gateway.calls import Message, Wait
from inference.gateway.connections import Broken
from inference.gateway.refusals import Headers
from inference.gateway.visits import ENGINE_SECONDS, Visit, unreachable

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authorization te trailer transfer-encoding upgrade".split()
)
# Every tenant's services share the gateway's origin, which may be the portal's too. So no cookie passes
# either way, and a page that a service returns runs in an origin of its own.
NOT_SENT = HOP_BY_HOP | {b"authorization", b"content-length", b"cookie", b"expect", b"host", b"x-moorage-key"}
NOT_RETURNED = HOP_BY_HOP | {b"set-cookie", b"x-request-id"}
SANDBOXED = ((b"content-security-policy", b"sandbox"), (b"x-content-type-options", b"nosniff"))


def _head(scope: Message, visit: Visit, rest: bytes, length: int) -> bytes:
    query = scope["query_string"] and b"?" + scope["query_string"]
    headers = [(name, value) for name, value in scope["headers"] if name not in NOT_SENT]
    headers.append((b"x-moorage-key", b"%d" % visit.claim.grant.key))
    if length or scope["method"] not in SAFE_METHODS:
        headers.append((b"content-length", b"%d" % length))
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"%b /%b%b HTTP/1.1\r\n%b%b\r\n" % (
        scope["method"].encode(),
        rest,
        query,
        visit.link.headers,
        lines,
    )


async def _reach(scope: Message, visit: Visit, rest: bytes, body: bytes) -> bytes:
    """What may have changed something is never sent twice."""
    safe = scope["method"] in SAFE_METHODS
    while True:
        await visit.admit()
        try:
            return await visit.ask(_head(scope, visit, rest, len(body)), body, reuse=safe)
        except Broken:
            harmless = safe or not visit.sent
            if not (visit.may_retry(broken=True) and harmless):
                raise unreachable(visit.claim.route.name) from None


def _returned(headers: Headers) -> Headers:
    return [*((name, value) for name, value in headers if name not in NOT_RETURNED), *SANDBOXED]


async def forward(scope: Message, visit: Visit, rest: bytes, body: bytes) -> None:
    """`rest` is the path after the service's own."""
    call = visit.call
    try:
        data = await _reach(scope, visit, rest, body)
        connection = visit.connection
        assert connection is not None
        await call.begin(min(connection.status, 599), _returned(connection.headers))
        while data:
            await call.write(data)
            call.expect(Wait.ENGINE, ENGINE_SECONDS)
            data = await connection.read()
        await call.write(b"", more=False)
    except Broken:
        pass  # the server closes the connection, which is how HTTP says that a body is incomplete
    except asyncio.CancelledError:
        if call.overdue and not call.begun:
            raise visit.overdue() from None
        raise
    finally:
        visit.leave(None)
        visit.end()
