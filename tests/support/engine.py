"""An OpenAI-compatible engine that does what a request's `script` field tells it, and keeps count."""

import asyncio
import json
import threading
from contextlib import contextmanager, suppress

from inference.runner import proof

STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def event(document, name=""):
    return (
        f"event: {name}\n" * bool(name) + f"data: {json.dumps(document, ensure_ascii=False)}\n\n"
    ).encode()


class Engine:
    """A script has `input` and `output` tokens, a `word` for each, a `pause` before each, `gate` to wait
    for `open()`, `gate_after` or `die_after` tokens, `packet` bytes at a time, `status` and `body` to fail,
    or `raw`."""

    def __init__(self, secret=""):
        self.secret, self.word = secret, proof.READY
        self.script = {}  # under each request's own
        self.requests, self.heads = [], []
        self.input = self.output = self.active = self.most_active = self.stopped = self.connections = 0
        self._writers, self._watchers = set(), set()
        self.loop = asyncio.new_event_loop()
        self._gate = asyncio.Semaphore(0)
        self._server = self.loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", backlog=4096)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def open(self, requests=10_000):
        self.loop.call_soon_threadsafe(lambda: [self._gate.release() for _ in range(requests)])

    def say(self, word):
        self.word = word
        self.loop.call_soon_threadsafe(lambda: [w.write(f"{word}\n".encode()) for w in self._watchers])

    def die(self):
        async def close():
            self._server.close()
            for writer in self._writers:
                writer.transport.abort()
            await asyncio.sleep(0)

        asyncio.run_coroutine_threadsafe(close(), self.loop).result()

    async def _prove(self, reader, writer):
        purpose, line, expected = proof.answer(self.secret, await reader.readline()) or (None, b"", b"")
        writer.write(line)
        if await reader.readline() != expected:
            raise ConnectionError
        if purpose == proof.WATCH:
            self._watchers.add(writer)
        while purpose == proof.WATCH:
            writer.write(f"{self.word}\n".encode())
            with suppress(TimeoutError):
                if not await asyncio.wait_for(reader.read(1), proof.WATCH_SECONDS):
                    raise ConnectionError

    async def _serve(self, reader, writer):
        self._writers.add(writer)
        self.connections += 1
        try:
            if self.secret:
                await self._prove(reader, writer)
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                length = head.lower().partition("content-length:")[2].partition("\r")[0]
                body = json.loads(await reader.readexactly(int(length or 0)) or "{}")
                self.heads.append(head)
                self.requests.append(body)
                self.active += 1
                self.most_active = max(self.most_active, self.active)
                try:
                    await self._answer(head.split()[1], body, reader, writer)
                except ConnectionError:
                    self.stopped += 1
                    raise
                finally:
                    self.active -= 1
        except (OSError, asyncio.IncompleteReadError):
            pass
        finally:
            self._writers.discard(writer)
            self._watchers.discard(writer)
            writer.close()

    async def _answer(self, path, body, reader, writer):
        script = {"input": 7, "output": 3, "word": "hi "} | self.script | body.get("script", {})
        if script.get("gate"):
            await self._gate.acquire()
        if "raw" in script:
            writer.write(script["raw"].encode())
            raise ConnectionError
        if "status" in script:
            return self._reply(writer, script["status"], script.get("body", {}))
        embeds, responds = path.endswith("embeddings"), path.endswith("responses")
        output = 0 if embeds else min([script["output"], *(body[f] for f in LIMITS if body.get(f))])
        names = ("input_tokens", "output_tokens") if responds else ("prompt_tokens", "completion_tokens")
        usage = dict(zip(names[: 1 if embeds else 2], (script["input"], output), strict=False))
        usage["total_tokens"] = script["input"] + output
        streamed = body.get("stream")

        async def send(data):
            step = script.get("packet", len(data))
            for at in range(0, len(data), step):
                writer.write(b"%x\r\n%b\r\n" % (len(data[at : at + step]), data[at : at + step]))
                await writer.drain()
                if "packet" in script:
                    await asyncio.sleep(0.001)

        def chunk(delta, finish=None):
            choice = {"index": 0, "delta": delta, "text": delta.get("content", ""), "finish_reason": finish}
            return event({"id": "c", "model": body.get("model"), "choices": [choice], "usage": None})

        self.input += script["input"]
        if streamed:
            writer.write(STREAM)
            created = {"type": "response.created", "response": {"usage": None, "error": None}}
            await send(event(created, "response.created") if responds else chunk({"role": "assistant"}))
        piece = {"type": "response.output_text.delta", "delta": script["word"]}
        piece = event(piece, piece["type"]) if responds else chunk({"content": script["word"]})
        for number in range(output):
            if "pause" in script:
                await asyncio.sleep(script["pause"])
            if number == script.get("gate_after"):
                await self._gate.acquire()
            if number == script.get("die_after") or reader.at_eof() or writer.is_closing():
                raise ConnectionError
            self.output += 1
            if streamed:
                await send(piece)
        if not streamed:
            text = script["word"] * output
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "text": text}
            answer = {"data": [{"embedding": [0.5, 0.25], "index": 0}]} if embeds else {"choices": [choice]}
            return self._reply(writer, 200, {"model": body.get("model"), **answer, "usage": usage})
        if responds:
            await send(
                event({"type": "response.completed", "response": {"usage": usage}}, "response.completed")
            )
        else:
            told = event({"choices": [], "usage": usage}) * body["stream_options"]["include_usage"]
            await send(chunk({}, "stop") + told + b"data: [DONE]\n\n")
        return writer.write(b"0\r\n\r\n")

    @staticmethod
    def _reply(writer, status, document):
        body = json.dumps(document).encode()
        head = b"HTTP/1.1 %d X\r\ncontent-type: application/json\r\nset-cookie: a=b\r\n" % status
        writer.write(head + b"content-length: %d\r\n\r\n" % len(body) + body)


@contextmanager
def running_engine(secret=""):
    """With a secret, it stands for a replica with its runner."""
    engine = Engine(secret)
    thread = threading.Thread(target=engine.loop.run_forever, daemon=True)
    thread.start()

    async def finish():
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    try:
        yield engine
    finally:
        engine.die()
        asyncio.run_coroutine_threadsafe(finish(), engine.loop).result()
        engine.loop.call_soon_threadsafe(engine.loop.stop)
        thread.join()
        engine.loop.close()
