from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, print_json, show_row, show_rows

FIELDS = ("id", "tenant", "title", "amount", "allowed", "used")


@click.group()
def quota() -> None:
    """Caps on GPUs at once, and on GPU-hours."""


@quota.command("list")
@json_option
def list_quotas(as_json: bool) -> None:
    """Those that count your work, and how much of each is used."""
    show_rows(Client().all("quotas/"), FIELDS, as_json)


@quota.command()
@json_option
def shares(as_json: bool) -> None:
    """Each cluster's part of the quotas. One with no quota is a part of the burst ceiling."""
    columns = ("tenant", "quota", "cluster", "gpus", "held", "unix_user", "partition")
    show_rows(Client().all("shares/"), columns, as_json)


@quota.command("set")
@click.option("--tenant", help="Alone, it makes the quota the whole tenant's.")
@click.option("--project")
@click.option("--institution")
@click.option("--gpus", type=int, help="At once.")
@click.option("--gpu-hours", help="In each period.")
@click.option("--per", type=click.Choice(["day", "week", "month", "quarter", "year"]))
@click.option("--cluster")
@click.option("--gpu-model")
@json_option
def set_quota(as_json: bool, **options: Any) -> None:
    """Add a quota, or change the one of the same kind (staff)."""
    show_row(Client().post("quotas/", given(options)), FIELDS, as_json)


@quota.command()
@click.argument("number", type=int)
@json_option
def remove(number: int, as_json: bool) -> None:
    """Lift it for good (staff)."""
    Client().call("DELETE", f"quotas/{number}/")
    if as_json:
        print_json({"id": number, "removed": True})


@quota.command()
@click.argument("number", type=int)
@click.option("--amount", required=True, help="In the quota's own unit.")
@click.option(
    "--until", "expires_at", required=True, help="A date or an ISO 8601 time, in UTC unless it says."
)
@click.option("--reason", required=True)
@json_option
def override(number: int, as_json: bool, **options: Any) -> None:
    """Give it another amount for a while (staff)."""
    show_row(Client().post(f"quotas/{number}/override/", options), FIELDS, as_json)


@quota.command()
@click.argument("number", type=int)
@json_option
def restore(number: int, as_json: bool) -> None:
    """End its override now (staff)."""
    show_row(Client().call("DELETE", f"quotas/{number}/override/"), FIELDS, as_json)
