"""What a request leaves behind for the ledger."""

from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    ANSWERED = "answered"
    REJECTED = "rejected"  # the engine found fault with the request
    UNSERVED = "unserved"  # no replica answered
    BROKEN = "broken"  # the engine stopped in mid-answer
    ABANDONED = "abandoned"  # the client left
    LAPSED = "lapsed"  # its gateway died. If the gateway's own record turns up, that one counts


class Record(NamedTuple):
    """It travels through Redis as a JSON array, so fields are only ever added, at the end, with defaults."""

    id: str
    project: int
    key: int
    endpoint: int
    started: float  # when it was admitted, which decides the window that pays
    ms: int
    first_byte_ms: int | None
    outcome: str
    input_tokens: int
    output_tokens: int
    milliunits: int
    estimated: bool
    streamed: bool = False
