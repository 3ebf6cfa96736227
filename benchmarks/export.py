"""Exports of a large ledger beside PostgreSQL's own COPY of it: python -m benchmarks.export"""

import os
import statistics
import tracemalloc
from collections.abc import Callable
from functools import partial

import click
import psutil
from django.db import connection

from benchmarks import ledger
from portal.cli.output import print_table

# The server writes it and throws it away, so no client or socket slows it.
COPY = f"COPY tenants_usagerow TO '{os.devnull}' (FORMAT csv)"
EXPORTS = {
    "csv": ("csv", ()),
    "jsonl": ("jsonl", ()),
    "csv by institution and user": ("csv", ("institution", "user")),
    "focus": ("focus", ()),
}


def _copy() -> None:
    with connection.cursor() as cursor:
        cursor.execute(COPY)


def _export(file_format: str, group_by: tuple[str, ...]) -> int:
    """All that the API does short of sending the bytes. Returns how many lines they have."""
    from billing.exports.export import export
    from billing.exports.formats import Dialect, Format
    from billing.exports.selection import Selection
    from billing.rating.periods import Period
    from tenants.access import Actor

    selection = Selection(Period(ledger.START, ledger.END), group_by=group_by)
    made = export(Actor(rule="the benchmark"), selection, Format(file_format), Dialect.PLAIN)
    return sum(piece.count(b"\n") for piece in made.pieces)


def _memory(work: Callable[[], object]) -> dict[str, object]:
    """The peak of Python's own allocations, and of the whole process, which counts libpq's too."""
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")  # forgets the peak so far
    before = psutil.Process().memory_info().rss
    work()
    with open("/proc/self/status") as status:
        most = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    tracemalloc.start()
    lines = work()
    traced = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    grown = max(0, most - before)
    return {
        "lines": lines,
        "python MB": f"{traced / 1e6:.1f}",
        "RSS MB": f"{most / 1e6:.0f} (+{grown / 1e6:.0f})",
    }


def _measure(rounds: int, memory: bool) -> list[dict[str, object]]:
    works: dict[str, Callable[[], object]] = {"COPY": _copy}
    works |= {name: partial(_export, *options) for name, options in EXPORTS.items()}
    _copy()  # so that each finds the table in the cache
    turns = [{name: ledger.timed(work) for name, work in works.items()} for _ in range(rounds)]
    wall = {name: statistics.median(turn[name].seconds for turn in turns) for name in works}
    cpu = {name: statistics.median(turn[name].cpu_seconds for turn in turns) for name in works}
    return [
        {
            "export": name,
            "s": f"{wall[name]:.2f}",
            "ratio": f"{wall[name] / wall['COPY']:.1f}",
            "CPU s": f"{cpu[name]:.2f}",
            "CPU ratio": f"{cpu[name] / cpu['COPY']:.1f}",
            **(_memory(work) if memory else {}),
        }
        for name, work in works.items()
    ]


@click.command()
@click.option("--rows", "sizes", multiple=True, type=int, default=(100_000, 1_000_000), show_default=True)
@click.option("--rounds", default=3, show_default=True)
@click.option("--memory/--no-memory", default=True, show_default=True)
@click.option("--port", default=8700, show_default=True)
def main(sizes: tuple[int, ...], rounds: int, memory: bool, port: int) -> None:
    with ledger.database(port):
        for rows in sizes:
            ledger.fill(rows)
            click.echo(f"\n{rows:,} rows, the median of {rounds}")
            results = _measure(rounds, memory)
            print_table(results, list(results[0]))


if __name__ == "__main__":
    main()
