"""Who a file names. A row that can't be understood is a problem, never a guess."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from tenants.errors import Refused
from tenants.rosters.sheets import Row, Sheet, sheets_of

MOST_MEMBERS = 2000
LONGEST_EMAIL, LONGEST_NAME = 254, 150
HEADINGS = {
    "email": (
        "email",
        "emailaddress",
        "mail",
        "mailaddress",
        "emails",
        "useremail",
        "workemail",
        "primaryemail",
    ),
    "role": ("role", "projectrole", "roles"),
    "name": ("name", "fullname", "displayname"),
    "first": ("firstname", "givenname", "forename"),
    "last": ("lastname", "surname", "familyname"),
    "institution": ("institution",),
}
COLUMN = {heading: column for column, headings in HEADINGS.items() for heading in headings}
ROLES = {"admin": "admin", "administrator": "admin", "member": "member", "viewer": "viewer"}
WRAPPED = re.compile(r'(?:"?(?P<name>[^<>"@]*)"?\s*<)?(?:mailto:)?(?P<email>[^<>\s]+?)>?', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Entry:
    row: int
    email: str
    role: str = ""  # empty keeps the role that they have, and makes someone new a member
    name: str = ""
    institution: str = ""


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    row: int
    message: str

    def __str__(self) -> str:
        return f"Row {self.row}: {self.message}"


@dataclass(frozen=True, slots=True)
class Roster:
    entries: tuple[Entry, ...]
    problems: tuple[Problem, ...]
    ignored: tuple[str, ...]  # headings of columns that mean nothing here


@dataclass(frozen=True, slots=True)
class _Table:
    sheet: str
    header: tuple[str, ...]
    columns: tuple[str, ...]
    rows: Sequence[Row]


def _address(cell: str) -> tuple[str, str] | None:
    """The address, and the name that a mail program put before it."""
    found = WRAPPED.fullmatch(cell.removeprefix("'")) if len(cell) <= LONGEST_EMAIL + LONGEST_NAME else None
    if found is None or len(found["email"]) > LONGEST_EMAIL or not found["email"].isascii():
        return None
    try:
        validate_email(found["email"])
    except ValidationError:
        return None
    return found["email"].lower(), (found["name"] or "").strip()


def _columns(cells: Iterable[str]) -> tuple[str, ...]:
    headings = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    columns = [COLUMN.get(heading, "") for heading in headings]
    like_email = [place for place, heading in enumerate(headings) if "email" in heading and len(heading) < 24]
    if "email" not in columns and len(like_email) == 1 and any(columns):
        columns[like_email[0]] = "email"  # such as "Student email", beside a heading that is known
    return tuple(columns)


def _table(sheet: Sheet) -> _Table | None:
    """Whatever stands above the header is a title. A bare list of addresses, and roles, needs no header."""
    for place, row in enumerate(sheet.rows):
        if "email" in (columns := _columns(row.cells)) and not any(map(_address, row.cells)):
            return _Table(sheet.name, row.cells, columns, sheet.rows[place + 1 :])
    rows = list(dropwhile(lambda row: not any("@" in cell for cell in row.cells), sheet.rows))
    first = rows[0].cells if rows else ()
    if 0 < len(first) <= 2 and _address(first[0]) and (len(first) == 1 or first[1].casefold() in ROLES):
        return _Table(sheet.name, ("email", "role"), ("email", "role"), rows)
    return None


def _the_table(data: bytes) -> _Table:
    tables = [table for sheet in sheets_of(data) if (table := _table(sheet)) and table.rows]
    if not tables:
        raise Refused(
            "The file names nobody. It needs a column headed Email, with a row for each person.", "file"
        )
    if len(tables) > 1 and tables[0].sheet:
        names = ", ".join(repr(table.sheet) for table in tables)
        raise Refused(f"Several sheets list people: {names}. Keep one.", "file")
    table = max(tables, key=lambda table: sum(map(bool, table.columns)))
    for column in filter(None, table.columns):
        if table.columns.count(column) > 1:
            raise Refused(f"Two columns could be the {column}. Keep one.", "file")
    return table


def _name(cells: dict[str, str]) -> str:
    """Beside only a first or a last name, "Name" is the other half, unless it already holds that one."""
    first, name, last = (cells.get(part, "") for part in ("first", "name", "last"))
    if name and all(half in name for half in (first, last)):
        return name
    return " ".join(filter(None, (first, "" if first and last else name, last)))


def _entry(table: _Table, row: Row) -> Entry | Problem:
    if row.swallows:
        return Problem(row.number, "A cell runs over several lines with addresses. Is a quote left open?")
    if len(row.cells) > len(table.columns):
        return Problem(row.number, f"{row.cells[-1][:80]!r} is in a column with no heading.")
    cells = dict(zip(table.columns, row.cells, strict=False))
    given, role = cells.get("email", ""), cells.get("role", "")
    if not given:
        return Problem(row.number, "It has no email address.")
    if (address := _address(given)) is None:
        return Problem(row.number, f"{given[:80]!r} is not an email address.")
    if role and role.casefold() not in ROLES:
        return Problem(row.number, f"{role[:80]!r} is not a role. Use admin, member or viewer.")
    name = _name(cells) or address[1]
    if len(name) > LONGEST_NAME:
        return Problem(row.number, f"The name is over {LONGEST_NAME} characters.")
    return Entry(
        row.number,
        address[0],
        ROLES.get(role.casefold(), ""),
        name,
        cells.get("institution", ""),
    )


def read_roster(data: bytes) -> Roster:
    table = _the_table(data)
    entries: dict[str, Entry] = {}
    problems = []
    for row in table.rows:
        if _columns(row.cells) == table.columns:
            continue  # the header again, where two lists were joined
        entry = _entry(table, row)
        if isinstance(entry, Problem):
            problems.append(entry)
            continue
        earlier = entries.setdefault(entry.email, entry)
        if (earlier.role, earlier.institution.casefold()) != (entry.role, entry.institution.casefold()):
            problems.append(Problem(row.number, f"Row {earlier.row} says something else of {entry.email}."))
        if len(entries) > MOST_MEMBERS:
            raise Refused(f"The file names more than {MOST_MEMBERS:,} people. Split it.", "file")
    ignored = [cell for cell, column in zip(table.header, table.columns, strict=True) if cell and not column]
    return Roster(tuple(entries.values()), tuple(problems), tuple(ignored))


def as_text(entries: Iterable[Entry]) -> str:
    """What reads back as the same people, for a preview to carry to its confirmation."""
    text = io.StringIO()
    lines = ((entry.email, entry.role, entry.name, entry.institution) for entry in entries)
    csv.writer(text).writerows([("email", "role", "name", "institution"), *lines])
    return text.getvalue()
