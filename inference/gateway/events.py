"""An engine's stream of server-sent events, however it is cut into packets."""

import re
from typing import Any

import orjson

from inference.gateway.inquiries import MOST_TOKENS

LONGEST_EVENT = 32_000_000
BETWEEN_EVENTS = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
FINAL_TYPES = ("response.completed", "response.incomplete")
FAILED_TYPES = ("response.failed", "error")

Usage = tuple[int, int]


def usage_in(document: Any) -> Usage | None:
    """Input and output tokens, by the names of any of the routes."""
    usage = document.get("usage") if type(document) is dict else None
    if type(usage) is not dict:
        return None
    read = usage.get("prompt_tokens", usage.get("input_tokens"))
    written = usage.get("completion_tokens", usage.get("output_tokens")) or 0
    if type(read) is int and type(written) is int and 0 <= read <= MOST_TOKENS >= written >= 0:
        return read, written
    return None


def split_events(events: bytes) -> list[bytes]:
    if b"\r" in events:
        return BETWEEN_EVENTS.split(events)
    *whole, blank = events.split(b"\n\n")
    return [*(event + b"\n\n" for event in whole), blank]


def data_of(event: bytes) -> bytes:
    return b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))


def _says_something(document: dict[str, Any]) -> bool:
    choices = document.get("choices")
    if type(choices) is not list or not choices or type(choices[0]) is not dict:
        return str(document.get("type")).endswith(".delta")
    delta = choices[0].get("delta")
    if type(delta) is dict:
        return any(value for name, value in delta.items() if name != "role")
    return bool(choices[0].get("text"))


def _is_last(choices: Any) -> bool:
    first = choices[0] if type(choices) is list and choices else None
    return not choices or (type(first) is dict and bool(first.get("finish_reason")))


def _remarkable(events: bytes) -> bool:
    return b'_tokens"' in events or b"[DONE]" in events or b'"error"' in events or b'"response"' in events


class Events:
    """Passes on only whole events, so that one of the gateway's own can always follow.

    Nearly all are counted and passed on unread. Only one that may tell the usage, or the end, is parsed.
    """

    __slots__ = ("_mark", "_rest", "_summed_up", "_wants_usage", "ended", "failed", "produced", "usage")

    def __init__(self, *, named: bool, wants_usage: bool) -> None:
        self._mark = b'.delta"' if named else b"\ndata:"  # JSON holds no line break
        self._wants_usage = wants_usage
        self._rest = b""
        self.produced = 0  # events with output, which is about a token each
        self.usage: Usage | None = None
        self.ended = self.failed = self._summed_up = False

    def feed(self, data: bytes) -> bytes:
        """Returns what is for the client. Raises ValueError on an event that has no end."""
        if self._rest:
            data, self._rest = self._rest + data, b""
        if not data.endswith(b"\n\n"):
            plain, windows = data.rfind(b"\n\n"), data.rfind(b"\n\r\n")
            end = max(plain + 2 if plain >= 0 else 0, windows + 3 if windows >= 0 else 0)
            data, self._rest = data[:end], data[end:]
            if len(self._rest) > LONGEST_EVENT:
                raise ValueError("an event is too long")
        if self.produced and not _remarkable(data):
            self.produced += data.count(self._mark) + data.startswith(self._mark[1:])
            return data
        return b"".join([event for event in split_events(data) if self._keeps(event)])

    def finish(self) -> bytes:
        """At the end of a stream in good order. Some engines leave out [DONE], or its blank line."""
        self.ended = self._summed_up or data_of(self._rest) == b"[DONE]"
        return b"data: [DONE]\n\n" if self.ended else b""

    def _keeps(self, event: bytes) -> bool:
        if self.ended or not event:
            return False
        if self.produced and not _remarkable(event):
            self.produced += self._mark in b"\n" + event
            return True
        data = data_of(event)
        if data == b"[DONE]":
            self.ended = True
            return True
        try:
            document = orjson.loads(data)
        except ValueError:
            return True
        if type(document) is not dict:
            return True
        kind, usage = document.get("type"), usage_in(document.get("response", document))
        self.usage = usage or self.usage
        self.failed = bool(document.get("error")) or kind in FAILED_TYPES
        self.ended = self.failed or kind in FINAL_TYPES
        self._summed_up = bool(usage) and kind is None and _is_last(document.get("choices"))
        self.produced += _says_something(document)
        return self._wants_usage or self.ended or not usage or bool(document.get("choices"))
