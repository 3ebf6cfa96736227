from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, print_json, print_notes, show_rows

FIELDS = ("id", "hint", "name", "project", "user", "state", "expires_at", "last_used_at")


@click.group()
def key() -> None:
    """Keys for the gateway."""


@key.command()
@click.option("--project", required=True, help="Its budget pays for what the key is used for.")
@click.option("--name", help="What it is for.")
@click.option("--days", type=int, help="How long it lasts.")
@click.option("--model", "only_models", multiple=True, help="One that it may use. By default, all.")
@click.option("--requests-per-minute", type=int)
@click.option("--tokens-per-minute", type=int)
@json_option
def create(as_json: bool, **options: Any) -> None:
    """Print a new key. It can't be shown again."""
    row = Client().post("keys/", given(options))
    if as_json:
        print_json(row)
    else:
        print_notes([f"This is key {row['id']}, for {row['gateway_url']}, until {row['expires_at'][:10]}."])
        click.echo(row["key"])


@key.command("list")
@click.option("--project")
@click.option("--tenant")
@click.option("--state", type=click.Choice(["active", "expired", "revoked"]))
@json_option
def list_keys(as_json: bool, **filters: object) -> None:
    """Your own, and all of those in projects that you manage. Newest first."""
    show_rows(Client().all("keys/", **filters), FIELDS, as_json)


@key.command()
@click.argument("number", type=int)
@json_option
def revoke(number: int, as_json: bool) -> None:
    """It stops working in every gateway, for good."""
    Client().call("DELETE", f"keys/{number}/")
    if as_json:
        print_json({"id": number, "revoked": True})
