"""From the gateway's stream to the playground's. Nothing that passes through is kept or logged.

Each event to the browser has one of `text`, `reasoning`, `usage`, `finish` and `error`. The last is `done`
or an error, so the page can tell an answer that ended from one that was cut off.
"""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

import httpx
import orjson
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection

from tenants import request_ids

log = logging.getLogger(__name__)

Event = dict[str, Any]

# A model may take many minutes to load, and a proxy would close a response that stayed silent.
KEEP_ALIVE_SECONDS = 15.0
# The gateway bounds every wait itself.
TIMEOUT = httpx.Timeout(None, connect=5, write=30)
NEW_KEY_SECONDS = 2.0
LONGEST_LINE = 1_000_000
CUT_OFF = "The answer was cut off before its end."
UNREACHABLE = "The gateway is not answering. Try again in a moment."


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _lines(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """As bytes: a piece may end inside a character, and httpx's own lines also end at U+2028."""
    rest = b""
    async for piece in pieces:
        *whole, rest = (rest + piece).split(b"\n")
        for line in whole:
            yield line
        if len(rest) > LONGEST_LINE:
            return


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _parsed(data: bytes) -> dict[str, Any]:
    try:
        return _object(orjson.loads(data))
    except orjson.JSONDecodeError:
        return {}


def _error(body: dict[str, Any], otherwise: str) -> Event:
    error = body.get("error")
    message = error if isinstance(error, str) else _object(error).get("message") or body.get("message")
    return {"error": message if message and isinstance(message, str) else otherwise}


def _events_in(chunk: dict[str, Any]) -> Iterator[Event]:
    choices = chunk.get("choices")
    choice = _object(choices[0]) if choices and isinstance(choices, list) else {}
    delta = _object(choice.get("delta"))
    found = {
        "reasoning": delta.get("reasoning_content") or delta.get("reasoning"),
        "text": delta.get("content"),
        "finish": choice.get("finish_reason"),
    }
    yield from ({name: words} for name, words in found.items() if words and isinstance(words, str))
    if usage := _object(chunk.get("usage")):
        yield {"usage": {"input": usage.get("prompt_tokens"), "output": usage.get("completion_tokens")}}


async def events_of(response: httpx.Response) -> AsyncIterator[Event]:
    if response.status_code != httpx.codes.OK:
        yield _error(_parsed(await response.aread()), f"The gateway answered {response.status_code}.")
        return
    async for line in _lines(response.aiter_bytes()):
        name, _, data = line.partition(b":")
        if name != b"data":
            continue
        if data.strip() == b"[DONE]":
            yield {"done": True}
            return
        chunk = _parsed(data)
        if chunk.get("error"):
            yield _error(chunk, CUT_OFF)
            return
        for event in _events_in(chunk):
            yield event
    yield {"error": CUT_OFF}


async def _ask(secret: str, body: bytes, events: asyncio.Queue[Event]) -> None:
    headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
    headers["X-Request-Id"] = request_ids.current.get()
    url, known_by = f"{settings.GATEWAY_URL}/chat/completions", time.monotonic() + NEW_KEY_SECONDS
    trouble = UNREACHABLE
    try:
        async with httpx.AsyncClient(timeout=TIMEOUT, trust_env=False, verify=_tls()) as client:
            while True:
                async with client.stream("POST", url, content=body, headers=headers) as response:
                    # The day's first request makes the key, which a gateway may take a second to hear of.
                    if response.status_code != httpx.codes.UNAUTHORIZED or time.monotonic() > known_by:
                        trouble = CUT_OFF
                        async for event in events_of(response):
                            await events.put(event)
                        return
                await asyncio.sleep(0.2)
    except Exception as error:
        log.warning("The playground's request to %s failed: %s", url, type(error).__name__)
        await events.put({"error": trouble})


@sync_to_async
def _leave_the_database() -> None:
    """Django would hold the connection until the response has ended."""
    if not connection.in_atomic_block:
        connection.close()


async def relay(secret: str, body: dict[str, Any]) -> AsyncIterator[bytes]:
    await _leave_the_database()
    events: asyncio.Queue[Event] = asyncio.Queue(maxsize=64)
    asking = asyncio.create_task(_ask(secret, orjson.dumps(body), events))
    # When the browser leaves, Django cancels its task, but may leave this generator to the collector.
    if serving := asyncio.current_task():
        serving.add_done_callback(lambda _: asking.cancel())
    try:
        event: Event = {}
        while "done" not in event and "error" not in event:
            try:
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    event = await events.get()
            except TimeoutError:
                yield b":\n\n"
            else:
                yield b"data: %b\n\n" % orjson.dumps(event)
    finally:
        asking.cancel()
