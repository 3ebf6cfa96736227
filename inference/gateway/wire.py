"""One command at a time to Redis. redis-py's own connection takes longer over that than Redis does."""

import asyncio
import ssl
from typing import Any, cast

import hiredis
import redis
from redis.connection import parse_url

from tenants.redis_clients import SENTINEL_SECONDS, Watched, watched

CONNECT_SECONDS = 1
ANSWER_SECONDS = 2


class Wire(asyncio.Protocol):
    """Raises OSError, or redis-py's errors."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(protocolError=redis.ConnectionError, replyError=redis.ResponseError)
        self._transport: asyncio.Transport | None = None
        self._answer = self._overdue = self._loop.create_future()
        self._answer.set_result(None)

    async def connect(self, url: str) -> None:
        if (sentinels := watched(url)) is None:
            return await self._open(parse_url(url) | {"ssl": url.startswith("rediss:")})
        await self._open(await self._primary(sentinels) | sentinels.server_options)
        # A Sentinel that was cut off from the others may still name the old one.
        if (await self.ask("ROLE"))[0] != b"master":
            raise redis.ConnectionError("The Redis that Sentinel names is not the primary")
        return None

    @staticmethod
    async def _primary(sentinels: Watched) -> dict[str, Any]:
        trouble: object = ""
        for host, port in sentinels.sentinels:
            wire = Wire()
            try:
                async with asyncio.timeout(SENTINEL_SECONDS):
                    await wire._open({"host": host, "port": port, **sentinels.sentinel_options})
                    words = await wire.ask("SENTINEL", "MASTER", sentinels.name)
                state = dict(zip(words[::2], words[1::2], strict=True))
                if b"_down" not in state[b"flags"]:
                    return {"host": state[b"ip"].decode(), "port": int(state[b"port"])}
                trouble = "It is down"
            except (OSError, redis.RedisError) as error:
                trouble = str(error) or f"{host}:{port} is silent"
            finally:
                wire.close()
        raise redis.ConnectionError(f"No Sentinel knows a primary for {sentinels.name}: {trouble}")

    async def _open(self, place: dict[str, Any]) -> None:
        async with asyncio.timeout(CONNECT_SECONDS):
            if "path" in place:
                await self._loop.create_unix_connection(lambda: self, place["path"])
            else:
                address = place.get("host", "localhost"), place.get("port", 6379)
                await self._loop.create_connection(lambda: self, *address, ssl=_tls(place))
        self._watch()
        if place.get("password") is not None:
            await self.ask("AUTH", place.get("username") or "default", place["password"])
        if place.get("db"):
            await self.ask("SELECT", place["db"])

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        if not self._answer.done():
            self._answer.set_exception(redis.ConnectionError("Redis has closed the connection"))

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        if (reply := self._reader.gets()) is not False and not self._answer.done():
            (self._answer.set_exception if isinstance(reply, Exception) else self._answer.set_result)(reply)

    def _watch(self) -> None:
        """One timer for all commands: an answer that is awaited at two looks in a row is overdue."""
        if self._answer is self._overdue and not self._answer.done():
            self._answer.set_exception(redis.TimeoutError("Redis is silent"))
        elif self._transport is not None:
            self._overdue = self._answer
            self._loop.call_later(ANSWER_SECONDS, self._watch)

    def ask(self, *words: Any) -> asyncio.Future[Any]:
        """The command has been sent when this returns."""
        if self._transport is None or self._transport.is_closing():
            raise redis.ConnectionError("Redis has closed the connection")
        self._transport.write(hiredis.pack_command(words))
        self._answer = self._loop.create_future()
        return self._answer

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()


def _tls(place: dict[str, Any]) -> ssl.SSLContext | None:
    """By the options that redis-py reads from the same URL."""
    if not place.get("ssl"):
        return None
    context = ssl.create_default_context(cafile=place.get("ssl_ca_certs"))
    if "ssl_certfile" in place:
        context.load_cert_chain(place["ssl_certfile"], place.get("ssl_keyfile"))
    context.check_hostname = place.get("ssl_check_hostname", True)
    if place.get("ssl_cert_reqs", "").lower() == "none":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
