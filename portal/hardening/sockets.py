"""Bounds on WebSockets, for each process. portal.live.door checks where one comes from, and whose it is."""

from collections import Counter
from typing import Any

from django.conf import settings
from django.http import parse_cookie

from portal.hardening.bodies import Application, Receive, Scope, Send, header
from portal.hardening.rates import Tally

MOST_OPEN = 500  # of one session; a browser allows itself about 255
MOST_MESSAGES = 100  # no page sends any
POLICY_VIOLATION = 1008


def bounded_sockets(application: Application) -> Application:
    opened: Counter[str] = Counter()
    handshakes = Tally()

    async def bounded(scope: Scope, receive: Receive, send: Send) -> None:
        session = parse_cookie(header(scope, b"cookie")).get(settings.SESSION_COOKIE_NAME, "")
        address = str((scope.get("client") or [""])[0])
        if handshakes.count(address) > settings.PAGE_REQUESTS_PER_MINUTE or opened[session] >= MOST_OPEN:
            await receive()
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
            return
        heard = 0

        async def listen() -> Any:
            nonlocal heard
            message = await receive()
            heard += message["type"] == "websocket.receive"
            if heard <= MOST_MESSAGES:
                return message
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
            return {"type": "websocket.disconnect", "code": POLICY_VIOLATION}

        opened[session] += 1
        try:
            await application(scope, listen, send)
        finally:
            opened[session] -= 1
            if not opened[session]:
                del opened[session]

    return bounded
