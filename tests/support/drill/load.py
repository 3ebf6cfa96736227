"""Steady submissions and streams through Traefik, and a record of what their clients were told."""

import shlex
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import httpx

MOST_SECONDS, MOST_JOBS, MOST_STREAMS = 1800, 1500, 10_000
STREAMS_AT_ONCE, TOKENS, TOKEN_SECONDS = 4, 20, 0.05
SUBMIT_SECONDS, RETRY_SECONDS = 0.5, 0.2
MOST_WAITING = 4  # enough to keep the quota full, and soon worked off


@dataclass
class Stream:
    number: int  # also its input tokens, by which the ledger's rows are traced to it
    began: float
    call: str = ""  # its id, if an answer began
    answered: float = 0  # when that was
    whole: bool = False


class Load:
    """`tokens` has an API token for each tenant. Each job writes a line to `witness` as it starts."""

    def __init__(self, traefik, tokens, key, witness):
        self.traefik, self.key, self.witness = traefik, key, witness
        self.apis = {tenant: traefik.client(token=token) for tenant, token in tokens.items()}
        self.accepted, self.streams, self.failures = {}, [], Counter()
        self._numbers, self._stopping = count(1), threading.Event()
        self._threads, self._running = ThreadPoolExecutor(1 + STREAMS_AT_ONCE), []
        self._deadline = time.monotonic() + MOST_SECONDS
        witness.touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._threads.shutdown()
        for api in self.apis.values():
            api.close()

    def start(self, tenant, command):
        self._running = [self._threads.submit(self._stream_on) for _ in range(STREAMS_AT_ONCE)]
        self._running.append(self._threads.submit(self._submit_on, tenant, command))

    def check(self):
        for thread in self._running:
            if thread.done():
                thread.result()
                raise AssertionError("The load reached its bound before the drill ended.")

    def stop(self):
        """Whatever has begun is seen through."""
        self._stopping.set()
        for thread in self._running:
            thread.result()
        self._running = []

    def _goes_on(self, pause):
        return not self._stopping.wait(pause) and time.monotonic() < self._deadline

    def started(self):
        """A workload's id and an attempt's number, for each time that a job's script began."""
        return [tuple(line.split()) for line in self.witness.read_text().splitlines()]

    def offer(self, tenant, key, command, **fields):
        """One try. The workload's id, or None if the answer was worth another try with the same key."""
        sign = f'echo "$MOORAGE_WORKLOAD $MOORAGE_ATTEMPT" >>{shlex.quote(str(self.witness))}'
        job = {"project": "main", "command": f"{sign}; {command}", "gpus": 1, "time": "40"} | fields
        try:
            answer = self.apis[tenant].post("/api/v1/workloads/", json=job, headers={"idempotency-key": key})
        except httpx.TransportError:
            self.failures["submission", "cut"] += 1
            return None
        if self._failed("submission", answer):
            return None
        workload = answer.json()["id"]
        assert self.accepted.setdefault(key, workload) == workload, f"{key} has made two workloads"
        return workload

    def _failed(self, what, answer):
        if not answer.is_success:
            # A Traefik that has just started has no routes yet, and says 404 in plain text.
            unrouted = answer.read() == b"404 page not found\n"
            passing = answer.is_server_error or answer.status_code == 408 or unrouted
            assert passing, f"A {what} got {answer.status_code}: {answer.text}"
            self.failures[what, answer.status_code] += 1
        return not answer.is_success

    def _submit_on(self, tenant, command):
        """Behind a full queue it sends the last key again, so the API is never left in peace."""
        ours = []
        while len(ours) < MOST_JOBS and self._goes_on(SUBMIT_SECONDS):
            waiting = set(ours) - {workload for workload, _ in self.started()}
            key = f"steady-{len(ours) - (len(waiting) >= MOST_WAITING)}"
            while not (workload := self.offer(tenant, key, command, gpu_model="h100")):
                if not self._goes_on(RETRY_SECONDS):
                    return
            if workload not in ours:
                ours.append(workload)

    def _stream_on(self):
        with self.traefik.client(token=self.key) as http:
            pause = 0
            while self._goes_on(pause) and (number := next(self._numbers)) <= MOST_STREAMS:
                self.streams.append(stream := Stream(number, time.monotonic()))
                try:
                    self._read(http, stream)
                except httpx.TransportError:
                    self.failures["stream", "cut" if stream.call else "unanswered"] += 1
                pause = 0 if stream.whole else RETRY_SECONDS

    def _read(self, http, stream):
        script = {"input": stream.number, "output": TOKENS, "pause": TOKEN_SECONDS}
        body = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], "stream": True}
        with http.stream("POST", "/v1/chat/completions", json=body | {"script": script}) as answer:
            if self._failed("stream", answer):
                return
            stream.call, stream.answered = answer.headers["x-request-id"], time.monotonic()
            text = answer.read()
        stream.whole = text.endswith(b"data: [DONE]\n\n")
        if stream.whole:
            assert text.count(b'"content": "hi "') == TOKENS, text
        else:
            self.failures["stream", "cut"] += 1
