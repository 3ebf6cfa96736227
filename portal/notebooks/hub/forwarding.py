"""Passing a request, or a WebSocket, on to the hub or to a notebook."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from inference.runner import proof
from portal.notebooks.hub.records import Place

CONNECT_SECONDS = 10
HEARTBEAT_SECONDS = 30
MOST_MESSAGE_BYTES = 128 << 20
MOST_PAGE_BYTES = 4 << 20
ONE_HOP = frozenset(
    (
        "connection",
        "keep-alive",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "expect",
    )
)
UNSENDABLE_CLOSE_CODES = (None, 0, 1005, 1006, 1015)

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class Proving(aiohttp.BaseConnector):
    """Ports get reused, so each connection begins with the notebook's proof. Only then is a request sent."""

    def __init__(self, place: Place) -> None:
        super().__init__(limit=0)
        self._place = place

    async def _create_connection(self, req: Any, traces: Any, timeout: Any) -> Any:
        loop, place = asyncio.get_running_loop(), self._place
        async with asyncio.timeout(CONNECT_SECONDS):
            found = await loop.getaddrinfo(place.host, place.port, type=socket.SOCK_STREAM)
            for family, kind, _, _, address in found:
                link = socket.socket(family, kind)
                try:
                    link.setblocking(False)
                    await loop.sock_connect(link, address)
                    await self._prove(link)
                    return (await loop.create_connection(self._factory, sock=link))[1]
                except BaseException as error:
                    link.close()
                    if not isinstance(error, OSError):
                        raise
        raise aiohttp.ClientConnectionError(f"The notebook {place.id} is not at its address")

    async def _prove(self, link: socket.socket) -> None:
        loop, line = asyncio.get_running_loop(), b""
        greeting, nonce = proof.greeting(proof.TALK)
        await loop.sock_sendall(link, greeting)
        while not line.endswith(b"\n") and len(line) < proof.LONGEST_LINE:
            if not (piece := await loop.sock_recv(link, proof.LONGEST_LINE)):
                break
            line += piece
        if (reply := proof.countersign(self._place.secret, nonce, line)) is None:
            raise ConnectionError
        await loop.sock_sendall(link, reply)


def session_on(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    """One that adds nothing, remembers nothing, and waits as long as the browser does."""
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        timeout=aiohttp.ClientTimeout(),
    )


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in ONE_HOP)


def is_socket(request: web.BaseRequest) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket"


def _url(request: web.BaseRequest) -> URL:
    return URL(f"http://upstream{request.rel_url.raw_path_qs}", encoded=True)


async def forward(
    request: web.BaseRequest,
    session: aiohttp.ClientSession,
    headers: CIMultiDict[str],
    edit_page: Callable[[bytes], bytes] | None = None,
) -> web.StreamResponse:
    """Raises aiohttp.ClientError or TimeoutError, if nothing has been sent to the browser yet."""
    if is_socket(request):
        return await _join(request, session, headers)
    if edit_page:
        headers.popall("Accept-Encoding", None)
        headers.popall("If-None-Match", None)
    body = request.content if request.body_exists else None
    asked = session.request(request.method, _url(request), headers=headers, data=body, allow_redirects=False)
    async with asked as answer:
        returned = end_to_end(answer.headers)
        small = 0 < (answer.content_length or 0) <= MOST_PAGE_BYTES
        if edit_page and small and (answer.status, answer.content_type) == (200, "text/html"):
            for stale in ("Content-Length", "Etag"):
                returned.popall(stale, None)
            return web.Response(body=edit_page(await answer.read()), headers=returned)
        response = web.StreamResponse(status=answer.status, headers=returned)
        try:
            await response.prepare(request)
            async for piece in answer.content.iter_any():
                await response.write(piece)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.abort()  # so that half of a download doesn't pass for all of it
        return response


async def _join(
    request: web.BaseRequest, session: aiohttp.ClientSession, headers: CIMultiDict[str]
) -> web.StreamResponse:
    offered = [word.strip() for word in headers.get("Sec-WebSocket-Protocol", "").split(",") if word.strip()]
    plain = CIMultiDict((n, v) for n, v in headers.items() if not n.lower().startswith("sec-websocket-"))
    try:
        far = await session.ws_connect(
            _url(request), headers=plain, protocols=offered, max_msg_size=MOST_MESSAGE_BYTES
        )
    except aiohttp.WSServerHandshakeError as error:
        return web.Response(status=error.status if error.status >= 400 else 502)
    near = web.WebSocketResponse(
        protocols=[far.protocol] if far.protocol else [],
        max_msg_size=MOST_MESSAGE_BYTES,
        heartbeat=HEARTBEAT_SECONDS,
        compress=False,
    )
    pumps: list[asyncio.Task[None]] = []
    try:
        await near.prepare(request)
        pumps += [asyncio.create_task(_pump(near, far)), asyncio.create_task(_pump(far, near))]
        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
    finally:
        code = next((c for c in (far.close_code, near.close_code) if c not in UNSENDABLE_CLOSE_CODES), 1001)
        for pump in pumps:
            pump.cancel()
        await asyncio.gather(*(end.close(code=code or 1001) for end in (far, near)), return_exceptions=True)
    return near


async def _pump(source: Socket, sink: Socket) -> None:
    with suppress(ConnectionError, aiohttp.ClientError):
        async for message in source:
            if message.type == WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type == WSMsgType.BINARY:
                await sink.send_bytes(message.data)
