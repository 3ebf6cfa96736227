"""The cells of a CSV or Excel file."""

import csv
import io
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from charset_normalizer import from_bytes

from tenants.refusal import Refused

MOST_BYTES = 5_000_000
MOST_UNPACKED_BYTES = 50_000_000
MOST_ROWS = 50_000  # empty ones too
MOST_COLUMNS = 100
MOST_SHEETS = 20
SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
JOINERS = "\u200c\u200d"  # invisible, but part of how some names are spelt
OLD_EXCEL = b"\xd0\xcf\x11\xe0"
SAVE_AGAIN = "Save it as .xlsx or as CSV UTF-8"


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # as a spreadsheet shows it
    cells: tuple[str, ...]
    later_lines: tuple[str, ...]  # of its cells, after the first of each

    @property
    def swallows(self) -> bool:
        """They hold addresses, as when a quote was left open."""
        return any("@" in line for line in self.later_lines)


@dataclass(frozen=True, slots=True)
class Sheet:
    name: str  # empty for one reading of a text file
    rows: tuple[Row, ...]


@dataclass(frozen=True, slots=True)
class Table:
    sheet: str
    header: Row
    columns: tuple[str, ...]
    rows: tuple[Row, ...]


def table_in(sheet: Sheet, columns: Callable[[Iterable[str]], tuple[str, ...]], fewest: int) -> Table | None:
    """The header is the row with the most headings that `columns` knows. What stands above it is a title."""
    known = [len(set(columns(row.cells)) - {""}) for row in sheet.rows[:50]]
    if max(known, default=0) < fewest:
        return None
    place = known.index(max(known))
    return Table(sheet.name, sheet.rows[place], columns(sheet.rows[place].cells), sheet.rows[place + 1 :])


def _tidy(text: str) -> str:
    return " ".join("".join(c for c in text if c.isprintable() or c.isspace() or c in JOINERS).split())


def _filled(lines: Iterable[Iterable[object]]) -> tuple[Row, ...]:
    rows = []
    for number, values in enumerate(lines, 1):
        texts = ["" if value is None else str(value) for value in islice(values, MOST_COLUMNS)]
        cells = [text and _tidy(text) for text in texts]
        while cells and not cells[-1]:
            cells.pop()
        if cells and number > MOST_ROWS:
            raise Refused(f"The file has more than {MOST_ROWS:,} rows.", "file")
        if cells:
            later = tuple(line for text in texts for line in text.strip().splitlines()[1:])
            rows.append(Row(number, tuple(cells), later))
    return tuple(rows)


def _workbook(data: bytes) -> list[Sheet]:
    import openpyxl  # it takes a third of a second, and most processes never need it

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MOST_UNPACKED_BYTES:
            raise Refused("The workbook is too large. Copy the list into a new one.", "file")
        with warnings.catch_warnings(action="ignore"):
            book, sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True), []
            for sheet in [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"][:MOST_SHEETS]:
                sheet.reset_dimensions()  # some programs state a wrong size
                lines = islice(sheet.iter_rows(values_only=True), 2 * MOST_ROWS)
                sheets.append(Sheet(sheet.title, _filled(lines)))
    except Refused:
        raise
    except Exception:  # a damaged workbook raises whatever the part that trips on it does
        raise Refused(f"The file is not a workbook that can be read. {SAVE_AGAIN}.", "file") from None
    return sheets


def _readings(data: bytes) -> Iterator[Sheet]:
    fitting = from_bytes(data, cp_isolation=ENCODINGS, threshold=1.0, preemptive_behaviour=False)
    # A short list holds too few accents to judge by, and nothing else is valid UTF-8 by chance.
    utf_8 = [one for one in fitting if "utf_8" in one.could_be_from_charset and b"\0" not in data]
    decoded = utf_8[0] if utf_8 else fitting.best()
    if decoded is None:
        raise Refused(f"The file's encoding is unknown. {SAVE_AGAIN}.", "file")
    for separator in SEPARATORS:
        lines = csv.reader(io.StringIO(str(decoded), newline=""), delimiter=separator, skipinitialspace=True)
        try:
            yield Sheet("", _filled(lines))
        except csv.Error as error:
            raise Refused(f"Line {lines.line_num} can't be read: {error}. Is a quote open?", "file") from None


def sheets_of(data: bytes) -> list[Sheet]:
    """A workbook's visible sheets, or a text file as each separator would split it."""
    if len(data) > MOST_BYTES:
        raise Refused("The file is over 5 MB.", "file")
    if data.startswith(OLD_EXCEL):
        raise Refused(f"That is an old or password-protected Excel file. {SAVE_AGAIN}.", "file")
    return _workbook(data) if data.startswith(b"PK\x03\x04") else list(_readings(data))
