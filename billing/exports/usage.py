"""Usage as CSV or JSON, a piece at a time."""

import csv
import io
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse

from tenants.ledger import COLUMNS, Usage

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
ROWS_A_PIECE = 1000


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Decimal):
        return format(value.normalize(), "f")
    return _plain(value)


def _batches(usage: Iterable[Usage]) -> Iterator[list[Usage]]:
    rows = iter(usage)
    while batch := list(islice(rows, ROWS_A_PIECE)):
        yield batch


def as_csv(usage: Iterable[Usage]) -> Iterator[str]:
    yield ",".join(COLUMNS) + "\r\n"
    for batch in _batches(usage):
        piece = io.StringIO()
        csv.writer(piece).writerows([_cell(getattr(row, name)) for name in COLUMNS] for row in batch)
        yield piece.getvalue()


def as_json(usage: Iterable[Usage]) -> Iterator[str]:
    separator = ""
    yield "["
    for batch in _batches(usage):
        rows = (json.dumps({name: _plain(getattr(row, name)) for name in COLUMNS}) for row in batch)
        yield separator + ",\n".join(rows)
        separator = ",\n"
    yield "]\n"


async def _on_the_request_thread(pieces: Iterator[str]) -> AsyncIterator[str]:
    # Given a plain iterator, Django's ASGI handler would read all of it into memory first.
    while piece := await sync_to_async(lambda: next(pieces, ""))():
        yield piece


def export_response(usage: Iterable[Usage], file_format: str) -> StreamingHttpResponse:
    if file_format == "json":
        return StreamingHttpResponse(_on_the_request_thread(as_json(usage)), content_type="application/json")
    return StreamingHttpResponse(
        _on_the_request_thread(as_csv(usage)),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": 'attachment; filename="usage.csv"'},
    )
