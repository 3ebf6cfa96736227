"""The id that one request keeps in the logs of every process that works for it. It loads no Django."""

import re
import secrets
from collections.abc import Iterable
from contextvars import ContextVar

HEADER = b"x-request-id"
WELL_FORMED = re.compile(rb"[\w.:-]{1,100}")

current: ContextVar[str] = ContextVar("request_id", default="")


def new() -> str:
    return f"req_{secrets.token_hex(12)}"


def offered(headers: Iterable[tuple[bytes, bytes]]) -> str:
    """A proxy's or a client's own. It is only ever logged, so it needn't be trusted."""
    for name, value in headers:
        if name == HEADER and WELL_FORMED.fullmatch(value):
            return value.decode()
    return ""
