"""What a spreadsheet says of machines and racks. A cell that can't be understood is never a guess."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tenants.errors import Refused
from tenants.rosters.reading import Problem
from tenants.rosters.sheets import SEPARATORS, Row, Sheet, Table, sheets_of, table_in

MOST_ROWS = 5000
HEADINGS = {
    "name": "node name nodename host hostname machine machinename server servername",
    "cluster": "cluster clustername",
    "site": "site sitename room datacentre datacenter",
    "rack": "rack rackname rackid cabinet",
    "position": "position u unit ru rackunit rackposition uposition lowestunit",
    "height": "height uheight",
    "bmc_url": "bmc bmcurl bmcaddress bmcip bmcipaddress bmchost bmchostname redfish idrac idracip ilo iloip",
    "bmc_secret": "bmcsecret secretfile",
    "bmc_fingerprint": "bmcfingerprint bmccertificate fingerprint",
    "metrics_url": "metrics metricsurl gpumetrics",
    "idle_watts": "idlewatts idlepower",
    "most_watts": "mostwatts maxwatts maxpower",
    "lifecycle": "lifecycle",
    "units": "rackunits rackheight",
    "budget_watts": "rackbudget rackbudgetwatts rackwatts",
}
COLUMN = {heading: column for column, headings in HEADINGS.items() for heading in headings.split()}
NUMBERS = {"position": "u", "height": "u", "units": "u"}
NUMBERS |= dict.fromkeys(("idle_watts", "most_watts", "budget_watts"), "w")
PASSWORD = re.compile(r"passw|passphrase|passcode|pwd|(?<![a-z])(bmc|ipmi)?(pass|pw)(?![a-z])", re.IGNORECASE)
NOTHING = ("", "-", "n/a")


@dataclass(frozen=True, slots=True)
class Entry:
    row: int
    texts: Mapping[str, str]  # by column, without the empty cells
    numbers: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class RackSheet:
    entries: tuple[Entry, ...]
    problems: tuple[Problem, ...]
    ignored: tuple[str, ...]  # headings of columns that mean nothing here


def _columns(cells: Iterable[str]) -> tuple[str, ...]:
    """A heading may end in its unit, but kW is not taken for W."""
    return tuple(COLUMN.get(re.sub(r"\((u|w|watts)\)$|[\W_]", "", cell.casefold()), "") for cell in cells)


def _table(sheet: Sheet) -> Table | None:
    return table_in(sheet, _columns, fewest=2)


def _the_table(data: bytes) -> Table:
    found = filter(None, map(_table, sheets_of(data)))
    tables = [table for table in found if table.rows and {"name", "rack"} & set(table.columns)]
    if not tables:
        wanted = "a column headed Node, and others such as Rack, Position and BMC"
        raise Refused(f"The file lists no machines. It needs {wanted}.", "file")
    if len(tables) > 1 and tables[0].sheet:
        names = ", ".join(repr(table.sheet) for table in tables)
        raise Refused(f"Several sheets list machines or racks: {names}. Import one at a time.", "file")
    table = max(tables, key=lambda table: sum(map(bool, table.columns)))
    where = f"Row {table.header.number}"
    for heading, column in zip(table.header.cells, table.columns, strict=True):
        if PASSWORD.search(heading):
            advice = "Delete it. Logins are kept in files on the site worker, named in a column BMC secret"
            raise Refused(f"{where}: the column {heading[:60]!r} seems to hold passwords. {advice}.", "file")
        if column and table.columns.count(column) > 1:
            twins = (repr(h) for h, c in zip(table.header.cells, table.columns, strict=True) if c == column)
            raise Refused(f"{where}: the columns {' and '.join(twins)} mean the same. Keep one.", "file")
    if len(table.rows) > MOST_ROWS:
        raise Refused(f"The file has more than {MOST_ROWS:,} rows. Split it.", "file")
    return table


def _number(heading: str, column: str, cell: str) -> int:
    unit, text = NUMBERS[column], re.sub(r"(?<=\d)[ '\u2019](?=\d{3}\b)", "", cell.casefold())
    if found := re.fullmatch(rf"(?:{unit} ?)?(\d{{1,10}})(?:[.,]00?)?(?: ?{unit})?", text, re.ASCII):
        return int(found[1])
    example = "12" if unit == "u" else "6500"
    raise Refused(f"{heading} is {cell[:40]!r}. Write a whole number with no separators, such as {example}.")


def _entry(table: Table, row: Row) -> Entry:
    separators = max((line.count(mark) for line in row.later_lines for mark in SEPARATORS), default=0)
    if not table.sheet and separators >= len(table.columns) - 1:
        raise Refused("A cell runs over what look like later rows. Is a quote left open?")
    if len(row.cells) > len(table.columns):
        raise Refused("It has a value in a column with no heading.")
    texts, numbers = {}, {}
    for heading, column, cell in zip(table.header.cells, table.columns, row.cells, strict=False):
        if not column or (cell := cell.removeprefix("'")).casefold() in NOTHING:
            continue
        if column in NUMBERS:
            numbers[column] = _number(heading, column, cell)
        else:
            texts[column] = f"https://{cell}" if column == "bmc_url" and "://" not in cell else cell
    if texts.get("name", "").casefold() in ("total", "totals", "sum"):
        raise Refused("It seems to be a row of totals. Delete it.")
    return Entry(row.number, texts, numbers)


def read_racksheet(data: bytes) -> RackSheet:
    table, entries, problems = _the_table(data), [], []
    for row in table.rows:
        try:
            if _columns(row.cells) != table.columns:  # or it is the header again, where lists were joined
                entries.append(_entry(table, row))
        except Refused as error:
            problems.append(Problem(row.number, str(error)))
    ignored = [h for h, column in zip(table.header.cells, table.columns, strict=True) if h and not column]
    return RackSheet(tuple(entries), tuple(problems), tuple(ignored))
