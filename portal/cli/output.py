"""Printing for people, or one JSON value for programs."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _inherit_json(ctx: click.Context, _option: click.Parameter, given: bool) -> bool:
    return given or bool(ctx.find_root().params.get("json"))


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_inherit_json, help="Print one JSON value."
)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def plain(value: object) -> str:
    """One line that can't steer the terminal, whoever wrote it."""
    return "-" if value is None or value == "" else CONTROL_CHARACTERS.sub(" ", str(value))


def print_table(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    lines = [[column.upper() for column in columns]]
    lines += [[plain(row[column]) for column in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        click.echo(f"{name.ljust(width)}  {plain(value)}")


def show_rows(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    else:
        print_table(rows, columns)


def show_row(row: Mapping[str, Any], fields: Sequence[str], as_json: bool) -> None:
    if as_json:
        print_json(row)
    else:
        print_fields({name: row[name] for name in fields})


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"Note: {plain(note)}", err=True)
