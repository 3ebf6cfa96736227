from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, print_json, show_row, show_rows

COLUMNS = {
    "caps": ("id", "tenant", "project", "amount", "used", "currency", "by_staff"),
    "grants": ("id", "tenant", "project", "reference", "gpu_hours", "used", "ends"),
    "prepayments": ("id", "tenant", "reference", "amount", "used", "currency", "ends"),
}
WHEN = "A date or an ISO 8601 time, in UTC unless it says."


@click.group()
def spending() -> None:
    """The month so far, caps, grants and prepaid credit."""


def _set(kind: str, options: dict[str, Any], as_json: bool) -> None:
    show_row(Client().post(f"{kind}/", given(options)), COLUMNS[kind], as_json)


@spending.command()
@click.option("--tenant")
@json_option
def show(tenant: str | None, as_json: bool) -> None:
    """This month so far, and its forecast, before tax and credits."""
    show_rows(Client().get("spending/", tenant=tenant), ("month", "so_far", "forecast", "currency"), as_json)


@spending.command("list")
@click.argument("kind", type=click.Choice(list(COLUMNS)))
@click.option("--tenant")
@json_option
def list_allowances(kind: str, tenant: str | None, as_json: bool) -> None:
    """With how much of each is used."""
    show_rows(Client().all(f"{kind}/", tenant=tenant), COLUMNS[kind], as_json)


@spending.command()
@click.argument("amount")
@click.option("--tenant")
@click.option("--project")
@click.option("--currency")
@click.option("--warn-percent", type=int)
@json_option
def cap(as_json: bool, **options: Any) -> None:
    """Set the most that a tenant or a project may spend in a month."""
    _set("caps", options, as_json)


@spending.command()
@click.argument("gpu_hours")
@click.option("--reference", required=True)
@click.option("--tenant")
@click.option("--project")
@click.option("--starts", help=WHEN)
@click.option("--ends", required=True, help=WHEN)
@json_option
def grant(as_json: bool, **options: Any) -> None:
    """Give GPU-hours, or change the grant with that reference (staff)."""
    _set("grants", options, as_json)


@spending.command()
@click.argument("amount")
@click.option("--reference", required=True)
@click.option("--tenant", required=True)
@click.option("--currency")
@click.option("--starts", help=WHEN)
@click.option("--ends", help=WHEN)
@click.option("--stops-work/--no-stops-work", default=None, help="Whether new work stops once it is spent.")
@json_option
def prepay(as_json: bool, **options: Any) -> None:
    """Record prepaid credit, or change that with the reference (staff)."""
    _set("prepayments", options, as_json)


@spending.command()
@click.argument("kind", type=click.Choice(list(COLUMNS)))
@click.argument("number", type=int)
@json_option
def remove(kind: str, number: int, as_json: bool) -> None:
    """Lift a cap, or take back a grant or credit."""
    Client().call("DELETE", f"{kind}/{number}/")
    if as_json:
        print_json({"id": number, "removed": True})
