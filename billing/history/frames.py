"""The rows of a table, one at a time: delimited, in fixed widths, or in a workbook."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, islice

from charset_normalizer import from_bytes

from billing.history.cells import ORIGINAL, SPREADSHEET_EPOCH
from billing.history.columns import FREE_TEXT, SONAR, USED, could_be_a_job, is_header, name_of
from billing.history.source import PIECE, Source
from tenants.errors import Refused
from tenants.rosters.sheets import ENCODINGS, OLD_EXCEL, SAVE_AGAIN

Lines = Iterator[tuple[int, str]]
Cells = Iterator[tuple[int, list[str]]]
Rows = Iterator[tuple[int, dict[str, str]]]

TITLE_LINES = 40
LONGEST_LINE = 1 << 22
MOST_SHEET_BYTES = 4 * 10**9  # unpacked. Sheets are read row by row, and a workbook's other parts whole
MOST_OTHER_BYTES = 200 * 10**6
MOST_SHEET_ROWS = 1 << 20  # as in Excel
SEPARATORS = ",;\t|"
NO_HEADER = (
    "The file has no header with JobID, so its columns are unknown. Run sacct without --noheader, "
    "or name them with --columns, as you did in sacct's --format."
)
_DASHES = re.compile(r" *-+( +-+)+ *")


def _lines(file: Source) -> Lines:
    decoded = from_bytes(file.read(1 << 16), cp_isolation=ENCODINGS, threshold=1.0).best()
    file.seek(0)
    decoder = codecs.getincrementaldecoder(decoded.encoding if decoded else "utf_8")("replace")
    newlines, number, rest = io.IncrementalNewlineDecoder(decoder, translate=True), 0, ""
    for piece in chain(iter(lambda: file.read(PIECE), b""), [b""]):
        *lines, rest = (rest + newlines.decode(piece, final=not piece) + "\n" * (not piece)).split("\n")
        for line in lines:
            number += 1
            yield number, line.lstrip("\ufeff").replace("\0", "")
        if len(rest) > LONGEST_LINE:
            raise Refused(f"Line {number + 1} is over 4 MB long. Is this sacct's output?", "file")


def _shown(value: object) -> str:
    if isinstance(value, datetime):
        value += timedelta(milliseconds=500)  # a sheet keeps days, as a float
        if value.year > 1900:
            return f"{value:%Y-%m-%dT%H:%M:%S}"
        value = value.replace(microsecond=0) - SPREADSHEET_EPOCH - timedelta(days=1)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "" if value is None else str(value)


def _check_unpacked_size(file: Source) -> None:
    parts = zipfile.ZipFile(file).infolist()
    sheets = sum(part.file_size for part in parts if part.filename.startswith("xl/worksheets/"))
    if sheets > MOST_SHEET_BYTES or sum(part.file_size for part in parts) - sheets > MOST_OTHER_BYTES:
        raise Refused("The workbook is too large once it is unpacked. Save it as CSV.", "file")


def _sheets(file: Source) -> Iterator[Cells]:
    import openpyxl  # it takes a third of a second, and most processes never need it

    def cells(rows: Iterable[Sequence[object]]) -> Cells:
        try:
            for number, row in enumerate(rows, 1):
                if number > MOST_SHEET_ROWS:  # a few bytes can name any row, and the gap is filled in
                    raise damaged
                yield number, [_shown(value) for value in row]
        except Exception:
            raise damaged from None

    damaged = Refused(f"The file is not a workbook that can be read. {SAVE_AGAIN}.", "file")
    try:
        _check_unpacked_size(file)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except Refused:
        raise
    except Exception:  # a damaged workbook raises whatever the part that trips on it does
        raise damaged from None
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs state a wrong size
            yield cells(sheet.iter_rows(values_only=True))


def _csv(lines: Lines, separator: str) -> Cells:
    reader = csv.reader((f"{line}\n" for _, line in lines), delimiter=separator, skipinitialspace=True)
    before = 0
    try:
        for cells in reader:
            yield before + 1, cells
            before = reader.line_num
    except csv.Error as error:
        raise Refused(f"Line {before + 1} can't be read: {error}. Is a quote open?", "file") from None


def _delimiter_of(header: str) -> str:
    """sacct's is `|`, or whatever --delimiter said."""
    for candidate in dict.fromkeys(re.findall(r"[^\w\s\"]+|\t", header)):
        if is_header(header.split(candidate)):
            return candidate
    return ""


def _without_surplus(number: int, cells: list[str], names: list[str], delimiter: str) -> list[str]:
    """sacct doesn't quote, so a job's name can hold the delimiter."""
    extra, readings = len(cells) - len(names), {}
    for at in (at for at, name in enumerate(names) if name in FREE_TEXT):
        joined = [*cells[:at], "", *cells[at + extra + 1 :]]
        used = {name: cell for name, cell in zip(names, joined, strict=True) if name in USED}
        if could_be_a_job(used):
            readings[tuple(used.values())] = joined
    if len(readings) != 1:
        raise Refused(
            f"Line {number} has {len(cells)} fields for {len(names)} columns, so a field holds "
            f"{delimiter!r}. Run sacct with --delimiter='|#|', or without columns of free text.",
            "file",
        )
    return readings.popitem()[1]


def _parsable(lines: Lines, delimiter: str, names: list[str]) -> Cells:
    """A record goes on to the next line only where free text holds a line break."""
    for number, line in lines:
        cells = line.split(delimiter)
        if len(cells) == 1 and not (line[:1].isdigit() and names[-1] not in FREE_TEXT):
            continue  # blank, a remark, or the rest of a first or last field
        broken = False
        while len(cells) < len(names) and names[len(cells) - 1] in FREE_TEXT and (more := next(lines, None)):
            cells += more[1].split(delimiter)[1:]
            broken = True
        if len(cells) == len(names) + 1 and not cells[-1]:
            cells.pop()
        if len(cells) > len(names) and not broken:
            cells = _without_surplus(number, cells, names, delimiter)
        if len(cells) != len(names) and any(cells):
            raise Refused(
                f"Line {number}, {line[:60]!r}, doesn't have {len(names)} fields. Was the file cut short?",
                "file",
            )
        yield number, cells


def _named(rows: Cells, names: list[str]) -> Rows:
    wanted = {name: at for at, name in reversed(list(enumerate(names))) if name in USED}
    for number, cells in rows:
        if any(cell.strip() for cell in cells[len(names) :]):
            raise Refused(
                f"Line {number} has more cells than the header has names, so one was split. {ORIGINAL}",
                "file",
            )
        cells += [""] * (len(names) - len(cells))
        yield number, {name: cells[at].strip().strip("\"'") for name, at in wanted.items()}


def _fixed(lines: Lines, header: str, dashes: str) -> Rows:
    spans = [slice(*found.span()) for found in re.finditer("-+", dashes)]
    if not is_header(header[span] for span in spans):
        raise Refused(f"The header's names aren't above their dashes. {ORIGINAL}", "file")
    rows = ((number, [line[span] for span in spans]) for number, line in lines if line.strip(" -"))
    return _named(rows, [name_of(header[span]) for span in spans])


class Table:
    """Reads the file from its start each time that it is iterated."""

    def __init__(self, file: Source, columns: str) -> None:
        self.file = file
        self.stated = [name_of(name) for name in re.split(r"[\s,|]+", columns.strip()) if name]
        self.layout = self.stated or SONAR
        self.headed = True

    def __iter__(self) -> Rows:
        self.file.seek(0)
        magic = self.file.read(4)
        self.file.seek(0)
        if magic == OLD_EXCEL:
            raise Refused(f"That is an old or password-protected Excel file. {SAVE_AGAIN}.", "file")
        if magic == b"PK\x03\x04":
            found = [rows for sheet in _sheets(self.file) if (rows := self._in_cells(sheet, ","))]
        else:
            found = [rows] if (rows := self._in_lines(_lines(self.file))) else []
        if not found:
            wrong = f"No line has the {len(self.stated)} columns that were named, with a job's id and times."
            raise Refused(wrong if self.stated else NO_HEADER, "file")
        return chain.from_iterable(found)

    def _fits_layout(self, cells: list[str]) -> bool:
        row = dict(zip(self.layout, (cell.strip() for cell in cells), strict=False))
        width = len(self.layout)
        return len(cells) >= width and not any(cells[width:]) and could_be_a_job(row)

    def _in_cells(self, rows: Cells, separator: str) -> Rows | None:
        top = list(islice(rows, TITLE_LINES))
        for at, (_, cells) in enumerate(top):
            if is_header(cells):
                return _named(chain(top[at + 1 :], rows), [name_of(cell) for cell in cells])
        if any(self._fits_layout(cells) for _, cells in top):
            self.headed = False
            return _named(chain(top, rows), self.layout)
        if any(cells and cells[0].count("|") > 1 for _, cells in top):
            # Opened without naming the delimiter: each line is one cell, or is cut at its commas.
            lines = ((number, separator.join(cells).rstrip(separator)) for number, cells in chain(top, rows))
            return self._in_lines(lines, rejoined=True)
        return None

    def _in_lines(self, lines: Lines, *, rejoined: bool = False) -> Rows | None:
        top = list(islice(lines, TITLE_LINES))
        for at, (_, line) in enumerate(top):
            rest = chain(top[at + 1 :], lines)
            if at and _DASHES.fullmatch(line) and is_header(top[at - 1][1].split()):
                return _fixed(rest, top[at - 1][1], line)
            delimiter = "" if '"' in line or line.endswith((",", ";", "\t")) else _delimiter_of(line)
            if delimiter and delimiter not in (",", ";", "\t") and not re.search(r"\w[,;\t]\w", line):
                names = [name_of(name) for name in line.removesuffix(delimiter).split(delimiter)]
                return _named(_parsable(rest, delimiter, names), names)
        if rejoined or not any(line.startswith('"') or line.endswith(",,") for _, line in top):
            for delimiter in ("|", "|#"):
                if any(self._fits_layout(line.split(delimiter)) for _, line in top):
                    self.headed = False
                    return _named(_parsable(chain(top, lines), delimiter, self.layout), self.layout)
        for separator in "" if rejoined else SEPARATORS:
            if self._in_cells(_csv(iter(top), separator), separator):
                return self._in_cells(_csv(chain(top, lines), separator), separator)
        return None
