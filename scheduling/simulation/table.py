"""Delimited text as people, spreadsheets and `sacct` write it. Every row knows its line."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from scheduling.simulation.trace import Malformed

T = TypeVar("T")
Spellings = Mapping[str, Sequence[str]]  # for each column that is wanted, its names, the likeliest first
HEADER_WITHIN = 20
_SACCT_DELIMITER = re.compile(r"[A-Za-z]+(\|[^\w\s|]*)")


def decode(data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
        raise Malformed("Line 1: this is a workbook or an archive. Unpack it, or save it as CSV.")
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = re.sub(r"\r+\n|\r", "\n", text).removesuffix("\x1a")
    if (place := text.find("\0")) >= 0:
        raise Malformed(f"Line {text.count(chr(10), 0, place) + 1}: this is not text. Save it as UTF-8.")
    if not text.strip():
        raise Malformed("Line 1: the file is empty.")
    return text


def spelled(name: str) -> str:
    """`Num GPUs` and `num_gpus` are one name."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def likeness(name: str) -> str:
    """The same for names that are probably one, typed twice."""
    return name.casefold().strip(" .")


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: Sequence[str]
    columns: Mapping[str, tuple[int, str]]  # each one's place, and its name in the file
    decimal_commas: bool  # likely where semicolons separate the cells

    def mistake(self, message: str) -> Malformed:
        return Malformed(f"Line {self.line}: {message}")

    def text(self, column: str) -> str:
        cell = self.cells[self.columns[column][0]] if column in self.columns else ""
        return unicodedata.normalize("NFKC", cell).strip()

    def read(self, column: str, reader: Callable[[str], T]) -> T:
        """The reader raises ValueError with what the value must be."""
        text = self.text(column)
        try:
            if self.decimal_commas and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
                raise ValueError(f"clear about its point: write {text.replace('.', '')} or {text}0")
            return reader(text)
        except ValueError as error:
            found = repr(text[:60]) if text else "empty"
            raise self.mistake(f"{self.columns[column][1]} is {found}, but must be {error}.") from None


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    delimiter: str
    names: Sequence[str]
    columns: Mapping[str, tuple[int, str]]

    def lacks(self, what: str, advice: str) -> Malformed:
        names = ", ".join(filter(None, self.names))[:200]
        return Malformed(f"Line {self.line}: no column gives {what}. {advice} The columns are: {names}.")


def header_of(names: Sequence[str], spellings: Spellings, delimiter: str, line: int) -> Header:
    names = [name.strip().strip('"') for name in names]
    places = {spelled(name): (place, name) for place, name in reversed(list(enumerate(names)))}
    found = {column: [places[s] for s in known if s in places] for column, known in spellings.items()}
    return Header(line, delimiter, names, {column: each[0] for column, each in found.items() if each})


def find_header(text: str, spellings: Spellings) -> Header:
    """The line near the top, and the delimiter, that give the most known names. Titles may come first."""
    guesses = []
    for number, line in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN], 1):
        custom = _SACCT_DELIMITER.match(line)
        for delimiter in (",", ";", "\t", custom[1] if custom else "|") if line.strip() else ():
            guesses.append(header_of(line.split(delimiter), spellings, delimiter, number))
    if not guesses:
        raise Malformed(f"Line 1: there is no header within the first {HEADER_WITHIN} lines.")
    best = max(guesses, key=lambda guess: (len(guess.columns), -guess.line, len(guess.names)))
    for _, name in best.columns.values():
        # sacct repeats a column that is asked for twice.
        if best.names.count(name) > 1 and not best.delimiter.startswith("|"):
            raise Malformed(f"Line {best.line}: two columns are named {name}. Rename or remove one.")
    return best


def _quoted(lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    source = io.StringIO("\n".join(lines))
    reader, line = csv.reader(source, delimiter=header.delimiter, skipinitialspace=True), header.line + 1
    try:
        for cells in reader:
            # The reader takes all that follows an open quote for one value.
            if "".join(lines[line - header.line - 1 : reader.line_num]).count('"') % 2 and "\n" in cells[-1]:
                raise Malformed(f"Line {line}: a quote is left open.")
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise Malformed(f"Line {line}: {error}. Is a quote left open?") from None


def _unquoted(lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """sacct quotes nothing, so a record whose text holds line breaks runs on until it has every field."""
    first, cells = 0, list[str]()
    for number, line in enumerate(lines, header.line + 1):
        if cells and len(cells) + line.count(header.delimiter) > len(header.names):
            yield first, cells  # it was short, and this line is the next record
            cells = []
        if not cells:
            first, cells = number, line.split(header.delimiter) if line.strip() else []
        else:
            rest, *more = line.split(header.delimiter)
            cells[-1:] = [f"{cells[-1]}\n{rest}", *more]
        if len(cells) >= len(header.names):
            yield first, cells
            cells = []
    if cells:
        yield first, cells


def rows(text: str, header: Header) -> Iterator[Row]:
    """Without empty rows, comments, or the header where joined files repeat it."""
    split = _unquoted if header.delimiter.startswith("|") else _quoted
    width, needed = len(header.names), max(place for place, _ in header.columns.values()) + 1
    # A field that sacct lacks shifts all the later ones. A spreadsheet leaves off only empty ones at the end.
    needed = max(needed, len(list(filter(None, header.names)))) if split is _unquoted else needed
    for line, cells in split(text.split("\n")[header.line :], header):
        bare = [cell.strip().lstrip("\ufeff") for cell in cells]
        if not any(bare) or bare == header.names or (len(cells) < needed and bare[0].startswith("#")):
            continue
        if len(cells) < needed or any(bare[width:]):
            raise Malformed(f"Line {line}: the row has {len(cells)} fields, and the header has {width}.")
        yield Row(line, cells, header.columns, header.delimiter == ";")
