"""An engine that writes each token by itself, at a set pace, and a client for it.

A request's `pace` field has its input tokens, its output tokens and the seconds between those.
"""

import asyncio
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import orjson
import uvloop

from benchmarks.front import MODEL, Front, free_port, running
from portal.sandbox.ports import HOST

STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
WHOLE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
REQUEST = (
    b"POST /v1/chat/completions HTTP/1.1\r\nhost: gateway\r\nauthorization: Bearer %b\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%b"
)
totals = {"requests": 0, "input": 0, "output": 0}


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _event(*choices: object, **rest: object) -> bytes:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    return b"data: %b\n\n" % orjson.dumps(head | {"choices": choices} | rest)


TOKEN = _chunk(_event({"index": 0, "delta": {"content": " word"}, "finish_reason": None}))


async def _answer(body: bytes, writer: asyncio.StreamWriter) -> None:
    request = orjson.loads(body)
    read, written, pause = request["pace"]
    usage = {"prompt_tokens": read, "completion_tokens": written}
    totals["requests"] += 1
    totals["input"] += read
    if not request["stream"]:
        await asyncio.sleep(pause * written)
        totals["output"] += written
        answer = orjson.dumps({"choices": [{"message": {"content": " word" * written}}], "usage": usage})
        return writer.write(WHOLE % (len(answer), answer))
    writer.write(STREAM)
    for _ in range(written):
        writer.write(TOKEN)
        totals["output"] += 1
        await writer.drain()
        await asyncio.sleep(pause)
    return writer.write(_chunk(_event(usage=usage) + b"data: [DONE]\n\n") + _chunk(b""))


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, OSError, RuntimeError):
        while (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"POST"):
            length = int(head.partition(b"content-length:")[2].partition(b"\r")[0])
            await _answer(await reader.readexactly(length), writer)
        writer.write(WHOLE % (len(orjson.dumps(totals)), orjson.dumps(totals)))
    writer.close()


async def _listen(port: int) -> None:
    await (await asyncio.start_server(_serve, HOST, port, backlog=4096)).serve_forever()


@contextmanager
def paced_engine() -> Iterator[int]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    port = free_port()
    with running([sys.executable, "-m", "benchmarks.paced", str(port)], ready_at=f"http://{HOST}:{port}/"):
        yield port


def totals_of(engine: int) -> dict[str, int]:
    return httpx.get(f"http://{HOST}:{engine}/", trust_env=False, verify=False, timeout=60).json()


async def send(
    gateway: Front, read: int, written: int, pause: float, *, stream: bool = True
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Returns once the answer has begun."""
    fields = {"model": MODEL, "messages": [{"role": "user", "content": "abc " * read}], "stream": stream}
    body = orjson.dumps(fields | {"max_tokens": max(written, 1), "pace": (read, written, pause)})
    reader, writer = await asyncio.open_connection(HOST, gateway.port)
    writer.write(REQUEST % (gateway.key.encode(), len(body), body))
    if not (status := await reader.readline()).startswith(b"HTTP/1.1 200"):
        raise RuntimeError(status + await reader.read())
    return reader, writer


if __name__ == "__main__":
    uvloop.run(_listen(int(sys.argv[1])))
