"""Tokens, where an engine never said how many."""

from typing import Any

from inference.gateway.inquiries import BYTES_A_TOKEN

TEXT_FIELDS = ("content", "text", "arguments", "reasoning_content")
DEEPEST = 6


def _text_bytes(value: Any, depth: int) -> int:
    if depth > DEEPEST or type(value) not in (dict, list):
        return 0
    pairs = value.items() if type(value) is dict else (("", item) for item in value)
    return sum(
        len(inner.encode()) if type(inner) is str and name in TEXT_FIELDS else _text_bytes(inner, depth + 1)
        for name, inner in pairs
    )


def output_of(answer: Any) -> int:
    """Of an answer that wasn't streamed."""
    parts = (answer.get("choices") or answer.get("output")) if type(answer) is dict else None
    return -(-_text_bytes(parts, 0) // BYTES_A_TOKEN)
