"""An inventory as a spreadsheet: a row for each host, range of hosts or switch."""

import re
from collections.abc import Iterable, Iterator, Sequence
from unicodedata import normalize

from federation.provisioning.inventory import InventoryError
from federation.provisioning.reading import values
from federation.provisioning.reading.draft import Draft, Entry
from federation.provisioning.reading.hosts import READERS, read_value
from tenants.rosters.sheets import Sheet, Table, sheets_of, table_in

ALSO = {
    "cluster": "clustername",
    "name": "node nodes nodename host hostname machine server",
    "address": "ip ipaddress nodeaddr",
    "roles": "role",
    "cpus": "cpu cpucount numcpus vcpus",
    "memory_mb": "memorymib memmb rammb realmemory",
    "memory_gb": "memorygib memgb ramgb",
    "memory": "mem ram",
    "gpu_model": "gputype",
    "gpus": "gpucount numgpus",
    "switch": "leaf leafswitch switchname",
    "uplink": "parent parentswitch",
    "bmc": "bmcurl bmcaddress bmcip redfish idrac ilo",
    "mac": "macaddress",
}
COLUMN = {name.replace("_", ""): name for name in (*READERS, *ALSO)}
COLUMN |= {heading: name for name, headings in ALSO.items() for heading in headings.split()}
NOTHING = ("", "-", "\u2013", "\u2014", "n/a", "na", "none", "null")
TOTALS = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
HEADER = "cluster,node,cpus,memory_mb,gpu_model,gpus,switch"


def _columns(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(COLUMN.get(re.sub(r"[\W_]", "", cell.casefold()), "") for cell in cells)


def _table(sheet: Sheet) -> Table | None:
    return table_in(sheet, _columns, fewest=1)


def _of_hosts(tables: Sequence[Table]) -> Table:
    found = [table for table in tables if "name" in table.columns and len(set(table.columns) - {""}) > 1]
    if not found:
        raise InventoryError(f"The file lists no hosts. It needs a row of headings, such as {HEADER}.")
    if len(found) > 1 and found[0].sheet:
        names = ", ".join(repr(table.sheet) for table in found)
        raise InventoryError(f"Several sheets list hosts: {names}. Put them on one, or hide the others.")
    return max(found, key=lambda table: sum(map(bool, table.columns)))


def _is_remark(filled: Sequence[str]) -> bool:
    """A comment or a sentence, but not a formula's #REF!, nor a row with another separator."""
    is_sentence = len(filled) == 1 and " " in filled[0] and len(re.findall("[,;|]", filled[0])) < 3
    return is_sentence or bool(re.match(r"#(?![A-Z/0]+[!?]?$)", filled[0]))


def _entries(table: Table, notes: list[str], prefix: str = "Row") -> Iterator[Entry]:
    headings = list(zip(table.header.cells, table.columns, strict=True))
    for column in filter(None, table.columns):
        if len(twins := [repr(heading) for heading, other in headings if other == column]) > 1:
            where = f"{prefix} {table.header.number}"
            raise InventoryError(f"{where}: the columns {' and '.join(twins)} mean the same. Keep one.")
    if ignored := [repr(heading[:40]) for heading, column in headings if heading and not column]:
        notes.append(f"These columns mean nothing here: {', '.join(ignored)}.")
    for row in table.rows:
        where, filled = f"{prefix} {row.number}", [cell for cell in row.cells if cell]
        if not table.sheet and any(len(re.findall("[,;\t|]", line)) >= 2 for line in row.later_lines):
            raise InventoryError(
                f"{where}: a cell runs over what look like later rows. Is a quote left open?"
            )
        if _columns(row.cells) == table.columns:  # the header again, where lists were joined
            continue
        cells = zip(
            table.columns, (normalize("NFKC", cell).removeprefix("'") for cell in row.cells), strict=False
        )
        texts = {column: cell for column, cell in cells if column and cell.casefold() not in NOTHING}
        is_units = row is table.rows[0] and "name" not in texts and not re.search(r"\d", "".join(filled))
        if is_units or _is_remark(filled) or TOTALS.fullmatch(texts.get("name", filled[0])) or not texts:
            notes.append(f"{where} is passed over: {filled[0][:60]!r}.")
        elif len(row.cells) > len(table.columns):
            raise InventoryError(f"{where}: it has a value in a column with no heading. Is a comma unquoted?")
        else:
            yield Entry(where, texts)


def _choose(entries: Sequence[Entry], wanted: str) -> tuple[str, list[Entry]]:
    """The cluster and its rows. In a file of one cluster, a row need not repeat its name."""
    names = [
        read_value(entry, "cluster", entry.texts["cluster"], values.slug) if "cluster" in entry.texts else ""
        for entry in entries
    ]
    first = {name: entries[names.index(name)].where.lower() for name in dict.fromkeys(names) if name}
    listed = ", ".join(f"{name} (from {where})" for name, where in first.items())
    if not first and not wanted:
        raise InventoryError("No row names the cluster. Add a column `cluster`, or give --cluster.")
    if first and wanted and wanted not in first:
        raise InventoryError(f"No row is of the cluster {wanted}. The file has {listed}.")
    if len(first) > 1 and not wanted:
        raise InventoryError(f"The file has several clusters: {listed}. Choose one with --cluster.")
    if len(first) > 1 and "" in names:
        raise InventoryError(
            f"{entries[names.index('')].where}: it names no cluster, and the file has several."
        )
    chosen = wanted or next(iter(first))
    return chosen, [entry for entry, name in zip(entries, names, strict=True) if name in (chosen, "")]


def _only(entry: Entry, **columns: str) -> Entry:
    return Entry(entry.where, {name: entry.texts[of] for name, of in columns.items() if of in entry.texts})


def read_table(data: bytes, cluster: str) -> Draft:
    tables = list(filter(None, map(_table, sheets_of(data))))
    notes: list[str] = []
    main = _of_hosts(tables)
    if not (entries := list(_entries(main, notes))):
        raise InventoryError("The file lists no hosts under its headings.")
    cluster, entries = _choose(entries, cluster)
    hosts, switches = [], []
    for entry in entries:
        if entry.texts.get("roles", "").lower() == "switch":
            switches.append(
                _only(entry, name="name", uplink="uplink" if "uplink" in entry.texts else "switch")
            )
        else:
            hosts.append(_only(entry, **{name: name for name in READERS}))
    for table in tables:
        if table is not main and table.sheet.casefold() == "switches":
            name = "switch" if "switch" in table.columns else "name"
            rows = _entries(table, notes, f"Sheet {table.sheet}, row")
            mine = [row for row in rows if row.texts.get("cluster", cluster).lower() == cluster]
            switches += [_only(row, name=name, uplink="uplink") for row in mine]
    return Draft(
        settings={"cluster": cluster}, hosts=tuple(hosts), switches=tuple(switches), notes=tuple(notes)
    )
