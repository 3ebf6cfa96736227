"""The two frames that an answer comes in: a JSON document or a delimited table."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from federation.slurm.errors import Unreadable

Entry = dict[str, Any]
Row = dict[str, str]

_COLUMN = re.compile(r"[A-Z][A-Za-z ]*")
_LONGEST_DELIMITER = 80
_FREE_TEXT = frozenset({"jobname", "comment", "workdir", "submitline", "admincomment", "constraints"})


@contextmanager
def reading(subject: str) -> Iterator[None]:
    """Report an answer of an unexpected shape as `Unreadable`, wherever it trips the reader."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise Unreadable(f"Slurm's answer about {subject} can't be read: {error!r}") from error


def is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def entries(text: str, key: str) -> list[Entry]:
    """The list under `key`. An error report holds an empty one, which must not pass for an answer."""
    try:
        document = json.loads(text, strict=False)
    except ValueError as error:
        raise Unreadable(f"Expected JSON with {key} from Slurm, but got {_quote(text)}: {error}") from error
    if errors := document.get("errors"):
        raise Unreadable(f"Slurm could not list {key}: {'; '.join(map(_describe, errors))}")
    found = document.get(key)
    if not isinstance(found, list):
        raise Unreadable(f"Slurm's answer has no list of {key}, only {sorted(document)}")
    return found


def rows(text: str, *, needs: Sequence[str], columns: Sequence[str] | None = None) -> Iterator[Row]:
    """The records of `--parsable2` text, keyed by column name in lower case.

    Without `columns`, the first line names them and shows the delimiter. With them, the delimiter is `|`.
    """
    if not text.strip():
        raise Unreadable("Expected a table from Slurm, but got nothing")
    delimiter = "|"
    if columns is None:
        header, _, text = text.partition("\n")
        delimiter = _find_delimiter(header)
        columns = header.split(delimiter)
    names = [column.lower() for column in columns]
    if missing := [name for name in needs if name not in names]:
        raise Unreadable(f"Slurm's table lacks {missing}; its columns are {_quote(', '.join(columns))}")
    return _split_records(text, delimiter, names)


def _find_delimiter(header: str) -> str:
    """The shortest text after the first name that cuts the whole header into names."""
    if first := _COLUMN.match(header):
        for length in range(1, _LONGEST_DELIMITER):
            delimiter = header[first.end() : first.end() + length]
            names = header.split(delimiter) if delimiter else [""]
            # A delimiter such as |ABCD| would otherwise pass for a column between every two others.
            is_token = len(names) > 3 and len(set(names[1::2])) == 1
            if not is_token and all(map(_COLUMN.fullmatch, names)):
                return delimiter
    raise Unreadable(f"Expected a table's header from Slurm, but got {_quote(header)}")


def _split_records(body: str, delimiter: str, names: list[str]) -> Iterator[Row]:
    """Find records by counting delimiters, since a field may hold line breaks.

    One record's last field and the next one's first come as one piece. Only one of the two can be free
    text, so the line break nearest to the other is the one that ends the record.
    """
    if not body.strip():
        return
    pieces = body.removesuffix("\n").split(delimiter)
    step = len(names) - 1
    ends_in_a_first_field = not body.endswith("\n") and "\n" in pieces[-1]
    if ends_in_a_first_field or len(pieces) == 1 or (len(pieces) - 1) % step:
        raise Unreadable(f"Slurm's table is cut short, or a record doesn't have {len(names)} fields")
    cut = str.partition if names[0] in _FREE_TEXT else str.rpartition
    first = pieces[0]
    for end in range(step, len(pieces), step):
        last, following = pieces[end], ""
        if end < len(pieces) - 1:
            last, line_break, following = cut(last, "\n")
            if not line_break:
                raise Unreadable(f"Record {end // step} of Slurm's table doesn't have {len(names)} fields")
        yield dict(zip(names, (first, *pieces[end - step + 1 : end], last), strict=True))
        first = following


def _describe(error: Entry) -> str:
    return ": ".join(str(error[key]) for key in ("description", "error") if error.get(key)) or str(error)


def _quote(text: str) -> str:
    return repr(text[:200]) if text.strip() else "nothing"
