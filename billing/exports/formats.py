"""The forms that an export takes, and writing rows in them a piece at a time."""

import csv
import io
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice

import orjson
from django.db import models

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
ROWS_A_PIECE = 2000

Cell = str | Decimal | datetime | None
Row = Mapping[str, Cell]
Pieces = Generator[bytes, None, None]  # whoever stops reading early closes it


class Format(models.TextChoices):
    JSON = "json", "JSON"
    CSV = "csv", "CSV"
    JSONL = "jsonl", "JSON Lines"
    FOCUS = "focus", "FOCUS"
    FOCUS_JSON = "focus-json", "FOCUS, as JSON"

    @property
    def extension(self) -> str:
        return {"focus": "csv", "focus-json": "json"}.get(self.value, self.value)

    @property
    def is_focus(self) -> bool:
        return self in (Format.FOCUS, Format.FOCUS_JSON)


class Dialect(models.TextChoices):
    """Of CSV. Excel takes a file for UTF-8 only after a byte-order mark, which many programs trip on."""

    PLAIN = "plain", "Plain, for programs"
    EXCEL = "excel", "Excel"
    EXCEL_SEMICOLON = "excel-semicolon", "Excel, with semicolons and decimal commas"

    @property
    def separator(self) -> str:
        return ";" if self == Dialect.EXCEL_SEMICOLON else ","

    @property
    def point(self) -> str:
        return "," if self == Dialect.EXCEL_SEMICOLON else "."

    def header(self, columns: Sequence[str]) -> bytes:
        mark = "" if self == Dialect.PLAIN else "\N{BYTE ORDER MARK}"
        return f"{mark}{self.separator.join(columns)}\r\n".encode()


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _csv_cell(value: Cell, point: str) -> str | None:
    if isinstance(value, Decimal):
        return f"{value:f}".replace(".", point)
    if isinstance(value, datetime):
        return _time(value)
    return f"'{value}" if value and value.startswith(FORMULA_STARTS) else value


def _json_cell(value: Cell) -> object:
    if isinstance(value, Decimal):
        return orjson.Fragment(f"{value:f}")  # every digit, which a float would lose
    return _time(value) if isinstance(value, datetime) else value


def framed(batches: Iterable[Sequence[bytes]], file_format: Format) -> Iterator[bytes]:
    """JSON objects, as an array or one to a line."""
    if file_format == Format.JSONL:
        yield from (b"\n".join(batch) + b"\n" for batch in batches)
        return
    yield b"["
    for number, batch in enumerate(batches):
        yield (b",\n" if number else b"") + b",\n".join(batch)
    yield b"]\n"


def written(columns: Sequence[str], rows: Iterator[Row], file_format: Format, dialect: Dialect) -> Pieces:
    """A column that a row lacks is empty."""
    batches = iter(lambda: list(islice(rows, ROWS_A_PIECE)), [])
    if file_format.extension != "csv":
        objects = (
            [orjson.dumps({name: _json_cell(row.get(name)) for name in columns}) for row in batch]
            for batch in batches
        )
        yield from framed(objects, file_format)
        return
    yield dialect.header(columns)
    point = dialect.point
    for batch in batches:
        piece = io.StringIO()
        cells = ([_csv_cell(row.get(name), point) for name in columns] for row in batch)
        csv.writer(piece, delimiter=dialect.separator).writerows(cells)
        yield piece.getvalue().encode()
