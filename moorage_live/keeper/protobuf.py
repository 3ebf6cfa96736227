"""CRIU's messages. An image is eight bytes of magic, then messages, each after its length."""

from __future__ import annotations

import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, Iterator

from moorage_live.keeper.wire import Refused


def decode(data: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = {}
    at = key = value = shift = 0
    while at < len(data):
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] > 127:
            continue
        if key:
            fields.setdefault(key >> 3, []).append(data[at : at + value] if key & 7 else value)
            at += value if key & 7 else 0
        elif value & 7 not in (0, 2):
            raise Refused("CRIU's images are in a form that moorage-live doesn't know.")
        key, value, shift = 0 if key else value, 0, 0
    return fields


def _number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _number(value >> 7)


def encode(fields: dict[int, list[Any]]) -> bytes:
    return b"".join(
        _number(key << 3) + _number(v) if isinstance(v, int) else _number(key << 3 | 2) + _number(len(v)) + v
        for key, values in fields.items()
        for v in values
    )


def read_image(path: Path) -> Iterator[dict[int, list[Any]]]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(8)
        while size := file.read(4):
            yield decode(file.read(*struct.unpack("I", size)))


def write_image(path: Path, magic: bytes, messages: Iterable[dict[int, list[Any]]]) -> None:
    path.write_bytes(magic + b"".join(struct.pack("I", len(m)) + m for m in map(encode, messages)))
