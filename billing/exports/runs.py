"""A row for each run and call, as `tenants.ledger.usage_between` has them. PostgreSQL writes the text."""

from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import islice

from django.core.exceptions import EmptyResultSet
from django.db import connection, transaction
from django.db.models import F, QuerySet

from billing.exports.formats import FORMULA_STARTS, ROWS_A_PIECE, Dialect, Format, Pieces, framed
from tenants.ledger import COLUMNS, DIMENSIONS, share_of, within
from tenants.models import UsageRow

# A call has one row a meter. Only an estimate can be withdrawn, by a second row that cancels it.
ALONE = "meter IN ('input_tokens', 'output_tokens') AND NOT estimated"
RUNS = """
    WITH seen AS NOT MATERIALIZED ({seen})
    SELECT {cells} FROM (
        SELECT {named}, sum(share) AS total, min(start) AS first,
            coalesce(min(start) FILTER (WHERE retraction), max("end")) AS last
        FROM seen WHERE NOT ({alone}) GROUP BY {named} HAVING sum(share) <> 0
        UNION ALL
        SELECT {named}, share, start, "end" FROM seen WHERE {alone} AND share <> 0
        ORDER BY first, source, meter
    ) runs ORDER BY first, source, meter
"""
# Django keeps its connections in UTC.
TIME = """replace(to_char({}, 'YYYY-MM-DD"T"HH24:MI:SS.USZ'), '.000000', '')"""
# JSON escapes these two characters, so nothing is ever quoted.
VERBATIM = r"FORMAT csv, DELIMITER E'\x01', QUOTE E'\x02'"
# Compiling takes longer than it saves. Beyond this much memory, the sort goes to disk.
# The planner expects a run for each row, and would sort them all to group them, where hashing is quicker.
TUNING = "SET LOCAL jit = off; SET LOCAL work_mem = '32MB'; SET LOCAL enable_sort = off"


def _composed(sql: str, values: Sequence[object]) -> str:
    """COPY takes no parameters, so the driver quotes them into the text."""
    return connection.ops.compose_sql(sql, values)  # type: ignore[attr-defined]


def _cells(start: datetime, end: datetime, dialect: Dialect | None) -> str:
    """For CSV in that dialect, or without one for JSON."""
    cells = {name: f'"{name}"' for name in COLUMNS} | {"tenant": "slug"}
    computed = {
        "quantity": "trim_scale(round(total, 6))",
        "start": TIME.format(_composed("greatest(first, %s)", [start])),
        "end": TIME.format(_composed("least(last, %s)", [end])),
        "slurm_job_id": "slurm_job_id",
    }
    if dialect:
        starts = ", ".join(str(ord(character)) for character in FORMULA_STARTS)
        # COPY would put quotes round an empty text.
        guard = f"CASE WHEN ascii({{0}}) IN ({starts}) THEN '''' || {{0}} ELSE nullif({{0}}, '') END"
        cells = {name: guard.format(cell) for name, cell in cells.items()} | {"estimated": "estimated::text"}
        if dialect.point != ".":
            computed["quantity"] = f"replace({computed['quantity']}::text, '.', '{dialect.point}')"
    return ", ".join(f'{cell} AS "{name}"' for name, cell in (cells | computed).items())


def _statement(rows: QuerySet[UsageRow], start: datetime, end: datetime, dialect: Dialect | None) -> str:
    """The queryset's own SQL picks the rows, so its tenant and projects hold. Empty if it has none."""
    seen = within(rows, start, end).order_by()
    picked = seen.values(
        "source",
        *DIMENSIONS,
        "start",
        "end",
        "retraction",
        slug=F("tenant__slug"),
        share=share_of(start, end),
    )
    try:
        sql = _composed(*picked.query.sql_with_params())
    except EmptyResultSet:
        return ""
    named = ", ".join(f'"{name}"' for name in ("source", "slug", *DIMENSIONS))
    query = RUNS.format(seen=sql, cells=_cells(start, end, dialect), named=named, alone=ALONE)
    if dialect:
        return f"COPY ({query}) TO STDOUT (FORMAT csv, DELIMITER '{dialect.separator}')"
    return f"COPY (SELECT row_to_json(r) FROM ({query}) r) TO STDOUT ({VERBATIM})"


def _lines(statement: str) -> Generator[list[bytes], None, None]:
    """In batches, without their line ends. Closing it early cancels the query."""
    if not statement:
        return
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(TUNING)
        with cursor.copy(statement) as copy:
            lines = iter(copy)
            while batch := [line[:-1] for line in islice(lines, ROWS_A_PIECE)]:
                yield batch
        transaction.set_rollback(True)  # so that the settings go, even inside another transaction


def _pieces(statement: str, file_format: Format, dialect: Dialect) -> Pieces:
    with closing(_lines(statement)) as batches:
        if file_format == Format.CSV:
            yield dialect.header(COLUMNS)
            yield from (b"\r\n".join(batch) + b"\r\n" for batch in batches)
        else:
            yield from framed(batches, file_format)


def runs_written(
    rows: QuerySet[UsageRow], start: datetime, end: datetime, file_format: Format, dialect: Dialect
) -> Pieces:
    """The connection can do nothing else until the last piece has been read."""
    statement = _statement(rows, start, end, dialect if file_format == Format.CSV else None)
    return _pieces(statement, file_format, dialect)
