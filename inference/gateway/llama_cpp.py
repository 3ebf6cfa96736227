"""Where llama.cpp departs from OpenAI's API in ways that break OpenAI's clients."""

import re
from typing import Any

import orjson

from inference.gateway.events import data_of, split_events
from inference.gateway.refusals import Refusal

OWN_FAULT = re.compile(
    r"compute error|memory|allocate|decode|context size has been|with status", re.IGNORECASE
)
TOO_LONG = "The input is longer than the model's context."


def blamed(refusal: Refusal) -> Refusal:
    """It answers 500 to a request that it can't parse, which a client would send again."""
    message = str(refusal.error["message"])
    if refusal.status not in (500, 501) or OWN_FAULT.search(message):
        return refusal
    return Refusal(400, "invalid_value", TOO_LONG if "batch size" in message else message)


class Numbering:
    """Its events of /v1/responses lack the indexes by which a client puts the response together."""

    def __init__(self) -> None:
        self._items: dict[str, int] = {}
        self._sequence = 0

    def __call__(self, events: bytes) -> bytes:
        return b"".join(map(self._numbered, split_events(events)))

    def _numbered(self, event: bytes) -> bytes:
        try:
            document: Any = orjson.loads(data_of(event))
            kind = document["type"].encode()
            if "response" in document:
                document["response"].setdefault("output", [])
            if item := document.get("item_id") or document.get("item", {}).get("id"):
                document.setdefault("output_index", self._items.setdefault(item, len(self._items)))
            if "item_id" in document and b"function_call" not in kind:
                document.setdefault("content_index", 0)
            if b"output_text" in kind:
                document.setdefault("logprobs", [])
            document.setdefault("sequence_number", self._sequence)
            self._sequence += 1
            return b"event: %b\ndata: %b\n\n" % (kind, orjson.dumps(document))
        except (ValueError, TypeError, LookupError, AttributeError):
            return event
