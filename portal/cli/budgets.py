import re
from collections.abc import Mapping, Sequence
from typing import Any

import click

from portal.cli.client import Client, segment
from portal.cli.output import json_option, plain, print_json, print_table

PERS = ("day", "week")
COLUMNS = ("project", "per", "cap", "spent", "left", "ends", "next")


def _units(_ctx: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"\d{1,18}|none", text, re.ASCII):
        raise click.BadParameter("Write a whole number of units, such as 200000, or none.")
    return text


def _call(method: str, project: str, body: object = None, verb: str = "") -> Any:
    tenant, _, slug = project.rpartition("/")
    return Client().call(method, f"budgets/{segment(slug)}/{verb}", body, tenant=tenant or None)


def _print(rows: Sequence[Mapping[str, Any]]) -> None:
    windows = [
        row[per] | {"project": f"{row['tenant']}/{row['project']}", "per": per}
        for row in rows
        for per in PERS
    ]
    print_table(windows, COLUMNS)
    for window in windows:
        if override := window["override"]:
            what = f"{window['project']}'s cap for this {window['per']}"
            click.echo(plain(f"{override['granted_by']} overrode {what}: {override['reason']}"))


def _show(row: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(row)
    else:
        _print([row])


@click.group()
def budget() -> None:
    """What a project may spend at the gateway in a day, and in a week."""


@budget.command()
@click.option("--project", help="By default, all that you can see.")
@json_option
def show(project: str | None, as_json: bool) -> None:
    """Each window's cap, what is spent and left, and the next window's cap."""
    if project is not None:
        _show(_call("GET", project), as_json)
    else:
        (print_json if as_json else _print)(Client().all("budgets/"))


@budget.command("set")
@click.option("--project", required=True)
@click.option("--day", metavar="UNITS|none", callback=_units)
@click.option("--week", metavar="UNITS|none", callback=_units)
@json_option
def set_budget(project: str, as_json: bool, **caps: str | None) -> None:
    """Set a cap, or lift it (staff). A capped window that has been used keeps its own."""
    body = {per: None if text == "none" else int(text) for per, text in caps.items() if text is not None}
    if not body:
        raise click.UsageError("Give --day, --week or both.")
    _show(_call("PATCH", project, body), as_json)


@budget.command()
@click.option("--project", required=True)
@click.option("--per", type=click.Choice(PERS), required=True)
@click.option("--units", type=int, required=True, help="The whole cap, and not an addition to it.")
@click.option("--reason", required=True, help="The project's members see it.")
@json_option
def override(project: str, as_json: bool, **body: Any) -> None:
    """Give the window that is open now another cap (staff)."""
    _show(_call("POST", project, body, "override/"), as_json)
