"""What a request's body asks for, and the most that it can cost. The rest of it passes through."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import orjson

from inference.gateway.directory import LLAMA_CPP, Route
from inference.gateway.refusals import Refusal, invalid

# For an engine whose context isn't known.
UNBOUNDED_OUTPUT = 4096
ATTACHMENT_TOKENS = 32_768
REMEMBERED_TOKENS = 131_072

BYTES_A_TOKEN = 4
TOKENS_AN_ATTACHMENT = 1000  # only for an estimate
MOST_CHOICES, MOST_ANSWERS = 128, 2048
MOST_TOKENS = 100_000_000
TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "summary_text", "reasoning_text")
CHOICE_FIELDS = ("n", "best_of", "n_cmpl")
# Some engines obey these in place of a route's own limit, and some ignore them.
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
OPTIONAL = frozenset((*CHOICE_FIELDS, *LIMIT_FIELDS))

Document = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Operation:
    path: str
    subject: str  # the field that holds the prompt
    limits: tuple[str, ...]  # the fields that bound the output; the gateway sets the first
    named_events: bool = False


CHAT = Operation("/chat/completions", "messages", ("max_tokens", "max_completion_tokens"))
COMPLETIONS = Operation("/completions", "prompt", ("max_tokens",))
EMBEDDINGS = Operation("/embeddings", "input", ())
RESPONSES = Operation("/responses", "input", ("max_output_tokens",), named_events=True)
OPERATIONS = {f"/v1{each.path}": each for each in (CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES)}


def read_document(raw: bytes) -> Document:
    try:
        document = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise invalid(None, f"The body is not valid JSON in UTF-8, at character {error.pos}.") from None
    if type(document) is not dict:
        raise invalid(None, "The body must be a JSON object.")
    if type(document.get("model")) is not str:
        raise invalid("model", "Name a model in `model`.")
    return document


def _count(document: Document, field: str, least: int, most: int) -> int:
    value = document[field]
    if type(value) is float and value.is_integer():
        value = document[field] = int(value)
    if type(value) is not int or not least <= value <= most:
        raise invalid(field, f"`{field}` must be a whole number from {least} to {most:,}.")
    return value


def attachments(items: object) -> list[Any]:
    """The parts whose size in bytes says nothing of their tokens, such as images."""
    return [
        part
        for item in (items if type(items) is list else ())
        if type(item) is dict and type(parts := item.get("content") or item.get("output")) is list
        for part in parts
        if type(part) is dict and part.get("type") not in TEXT_PARTS
    ]


def _role(item: object) -> object:
    return item.get("role") if type(item) is dict else None


class Inquiry:
    __slots__ = (
        *("_body", "chat", "choices", "continues", "input_bound", "input_estimate"),
        *("limit", "operation", "plain", "wants_usage"),
    )

    def __init__(self, operation: Operation, document: Document, size: int, route: Route) -> None:
        self.operation = operation
        subject = self._checked_subject(document, route)
        prompts = 1
        if operation.subject == "prompt" or operation is EMBEDDINGS:
            prompts = len(subject) if type(subject) is list and type(subject[0]) is not int else 1
        self.choices, self.limit = prompts, 0
        if operation.limits and not OPTIONAL.isdisjoint(document):
            self._read_output(document)
        if self.choices > MOST_ANSWERS and operation.limits:
            raise invalid("prompt", f"A request has at most {MOST_ANSWERS:,} answers, over all its prompts.")
        if self.choices > 1 and route.engine == LLAMA_CPP and operation.limits:
            # It would report the usage of only one.
            message = f"{route.name} gives one answer to one prompt at a time. Send a request for each."
            raise invalid("n" if prompts == 1 else "prompt", message)
        self.wants_usage = True
        if document.get("stream") and operation.limits and not operation.named_events:
            options = document.get("stream_options") or {}
            if type(options) is not dict:
                raise invalid("stream_options", "`stream_options` must be an object.")
            self.wants_usage = bool(options.get("include_usage"))
            document["stream_options"] = options | {"include_usage": True}
        if route.engine_name:
            document["model"] = route.engine_name
        self.chat, self.continues = b"", False
        try:
            # Written anew, so that the engine can't read a repeated field otherwise than the gateway did.
            self._body = orjson.dumps(document)
        except orjson.JSONEncodeError:
            raise invalid(None, "The body is nested too deeply.") from None
        self._bound_input(document, subject, min(size, len(self._body)), prompts, route.context)
        if route.embeds is False:
            self._find_chat(document, subject)

    def _checked_subject(self, document: Document, route: Route) -> Any:
        operation = self.operation
        if route.embeds is not None and route.embeds != (operation is EMBEDDINGS):
            does = "only makes embeddings" if route.embeds else "makes no embeddings"
            raise Refusal(400, "wrong_operation", f"The model {route.name} {does}.", param="model")
        if document.get("stream") is not None and type(document["stream"]) is not bool:
            raise invalid("stream", "`stream` must be true or false.")
        if operation is RESPONSES and document.get("background"):
            raise invalid("background", "Nothing is stored here, so a response can't run in the background.")
        subject = document.get(operation.subject)
        if operation is CHAT and (type(subject) is not list or not subject):
            raise invalid("messages", "`messages` must be a list of at least one message.")
        if operation is not RESPONSES and (subject is None or subject == []):
            raise invalid(operation.subject, f"`{operation.subject}` is missing, or an empty list.")
        return subject

    def _read_output(self, document: Document) -> None:
        counts = [_count(document, f, 1, MOST_CHOICES) for f in CHOICE_FIELDS if document.get(f) is not None]
        self.choices *= max(counts, default=1)
        given, least = {}, 0 if self.operation is COMPLETIONS else 1  # none, to score the prompt alone
        for field in LIMIT_FIELDS:
            if document.get(field, -1) in (None, -1):  # llama.cpp's word for no limit
                document.pop(field, None)
            else:
                given[field] = max(1, _count(document, field, least, MOST_TOKENS))
        self.limit = max(given.values(), default=0)
        if given and given.keys().isdisjoint(self.operation.limits):
            document[self.operation.limits[0]] = self.limit

    def _bound_input(self, document: Document, subject: Any, size: int, prompts: int, context: int) -> None:
        """No token is shorter than a byte, and JSON's own punctuation pays for a chat template's."""
        parts = attachments(subject) if self.operation is CHAT or self.operation is RESPONSES else []
        size = max(1, size - sum(len(orjson.dumps(part)) for part in parts)) if parts else size
        unseen = len(parts) * (context or ATTACHMENT_TOKENS)
        if self.operation is RESPONSES and (
            document.get("previous_response_id") or document.get("conversation")
        ):
            unseen += context or REMEMBERED_TOKENS
        self.plain = not unseen
        self.input_bound = min(size + unseen, context * prompts or MOST_TOKENS, MOST_TOKENS)
        estimate = -(-size // BYTES_A_TOKEN) + len(parts) * TOKENS_AN_ATTACHMENT
        self.input_estimate = min(self.input_bound, estimate)

    def _find_chat(self, document: Document, subject: Any) -> None:
        """A conversation is known by how it opens, up to its first answer."""
        opening = document.get("prompt_cache_key")
        self.continues = opening is not None
        if opening is None and type(subject) is list:
            answered = next((n for n, item in enumerate(subject) if _role(item) == "assistant"), None)
            opening, self.continues = subject[:answered], answered is not None
        elif opening is None and type(subject) is str:
            opening, self.continues = subject[:1000], len(subject) >= 1000
        self.chat = blake2b(orjson.dumps(opening), digest_size=16).digest()

    def body(self, most_output: int = 0) -> bytes:
        """For the engine, with a limit on its output if one is given."""
        if not most_output:
            return self._body
        return b'%b,"%b":%d}' % (self._body[:-1], self.operation.limits[0].encode(), most_output)

    def forget(self) -> None:
        """Once the answer has begun, nothing is sent again."""
        self._body = b""
