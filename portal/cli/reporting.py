"""Telling Moorage how a deployment goes, from a thread, so that Ansible never waits for the API."""

import queue
import threading
import time
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

import click

from portal.cli.client import Client, new_key

FLUSH_SECONDS = 1.0
QUIET_SECONDS = 10.0  # the longest between reports, so that it isn't taken for dead
MOST_STEPS = 500


def _fit(text: str, most: int) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()[:most]


class Reporter:
    """Leaving it by an exception ends the deployment as failed."""

    def __init__(self, cluster: str, nodes: list[str]) -> None:
        self.client = Client()
        self.row: dict[str, Any] = self.client.post("deployments/", {"cluster": cluster, "nodes": nodes})
        self._path = f"deployments/{self.row['id']}/"
        self._stage = self.row["state"]
        self._steps: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        self._unsent: list[dict[str, str]] | None = None
        self._number, self._sent_at = 1, time.monotonic()
        self._lock, self._leaving = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._leaving.set()
        self._thread.join()
        if error is None or self.row["ended_at"]:
            return
        why = str(error) or "Its command was interrupted."
        try:
            self.call("end", reason=_fit(why, 4000))
        except click.ClickException:
            return  # Moorage ends it by itself, and the first error is the one to show

    def call(self, verb: str, **body: object) -> dict[str, Any]:
        with self._lock:
            self._flush()
            self.row = self.client.post(f"{self._path}{verb}/", body, key=new_key())
            return self.row

    def enter(self, stage: str) -> None:
        with self._lock:
            self._flush()
            self._stage, self._unsent = stage, []
            self._flush()

    def note(self, host: str, task: str, outcome: str, detail: str = "") -> None:
        step = {"host": _fit(host, 255), "task": _fit(task, 300), "detail": _fit(detail, 4000)}
        self._steps.put(step | {"outcome": outcome})

    def ended(self) -> bool:
        """By somebody else, or for its silence."""
        return bool(self.row["ended_at"])

    def _flush(self) -> None:
        while self._unsent is not None or not self._steps.empty():
            if self._unsent is None:
                self._unsent = [self._steps.get() for _ in range(min(MOST_STEPS, self._steps.qsize()))]
            body = {"number": self._number, "stage": self._stage, "steps": self._unsent}
            self.row = self.client.post(f"{self._path}report/", body, key=new_key())
            self._number, self._unsent, self._sent_at = self._number + 1, None, time.monotonic()

    def _keep_reporting(self) -> None:
        while not self._leaving.wait(FLUSH_SECONDS):
            with self._lock:
                if self.ended():
                    return
                if self._unsent is None and time.monotonic() - self._sent_at > QUIET_SECONDS:
                    self._unsent = []
                try:
                    self._flush()
                except click.ClickException:
                    with suppress(click.ClickException):  # or Moorage is away, and hears of it later
                        self.row = self.client.get(self._path)
