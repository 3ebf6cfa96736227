"""A model's size from the first bytes of a GGUF file, which often comes with no config.json."""

import io
import struct
from contextlib import suppress

from inference.sizing.anatomy import Anatomy, Illegible, figure

HEAD_BYTES = 256 * 1024  # the figures come before the tokenizer's long lists
NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
STRING, ARRAY = 8, 9


def _number(stream: io.BytesIO, code: str) -> int:
    return struct.unpack(f"<{code}", stream.read(struct.calcsize(code)))[0]


def _value(stream: io.BytesIO, kind: int) -> object:
    if kind == STRING:
        return stream.read(min(_number(stream, "Q"), HEAD_BYTES)).decode(errors="replace")
    if kind == ARRAY:
        inner, count = _number(stream, "I"), _number(stream, "Q")
        return [_value(stream, inner) for _ in range(count)]
    return _number(stream, NUMBERS[kind])


def read_gguf(head: bytes, file_bytes: int) -> Anatomy:
    if not head.startswith(b"GGUF"):
        raise Illegible("it is not a GGUF file")
    stream, pairs = io.BytesIO(head[16:]), {}
    with suppress(struct.error, KeyError, RecursionError):  # where the piece ends
        for _ in range(_number(stream, "Q")):
            name = str(_value(stream, STRING))
            pairs[name] = _value(stream, _number(stream, "I"))
    prefix = f"{pairs.get('general.architecture')}."
    own = {name.removeprefix(prefix): value for name, value in pairs.items() if name.startswith(prefix)}
    heads = figure(own, "attention.head_count")
    key = figure(own, "attention.key_length", default=max(1, figure(own, "embedding_length") // heads))
    return Anatomy(
        parameters=0,
        weight_bytes=file_bytes,
        layers=figure(own, "block_count"),
        heads=heads,
        kv_heads=figure(own, "attention.head_count_kv", default=heads),
        kv_width=key + figure(own, "attention.value_length", default=key),
        longest=figure(own, "context_length", default=0),
        file_bytes=file_bytes,
    )
