"""The scripts that Redis runs for the gateways."""

from collections.abc import Sequence
from pathlib import Path

import orjson

from inference.gateway.claims import Release
from inference.gateway.records import Record

EXCHANGE, JOIN, BEAT, LEAVE, CORRECT = (
    (Path(__file__).with_name("lua") / f"{name}.lua").read_text()
    for name in ("exchange", "join", "beat", "leave", "correct")
)


def batch(
    releases: Sequence[Release], records: Sequence[Record], holds: Sequence[tuple[object, ...]]
) -> tuple[bytes, bytes, bytes]:
    """The last arguments of EXCHANGE."""
    return orjson.dumps(releases), orjson.dumps(list(map(tuple, records))), orjson.dumps(holds)
