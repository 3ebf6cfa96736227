"""The record of `moorage cluster deploy`."""

import click

from portal.cli.client import Client
from portal.cli.output import json_option, print_json, print_table, show_row, show_rows

FIELDS = ("id", "cluster", "state", "requester", "created_at", "ended_at", "reason")


@click.group()
def deployment() -> None:
    """Runs of `moorage cluster deploy` (staff)."""


@deployment.command("list")
@click.option("--cluster")
@json_option
def list_deployments(cluster: str | None, as_json: bool) -> None:
    """Newest first."""
    show_rows(Client().all("deployments/", cluster=cluster), FIELDS[:6], as_json)


@deployment.command()
@click.argument("number", type=int)
@json_option
def show(number: int, as_json: bool) -> None:
    """A deployment, and each task that changed a host, would have, or failed."""
    client = Client()
    row, steps = client.get(f"deployments/{number}/"), client.all(f"deployments/{number}/steps/")[::-1]
    if as_json:
        print_json(row | {"steps": steps})
        return
    show_row(row, FIELDS, as_json)
    click.echo()
    print_table(steps, ("stage", "host", "outcome", "task", "detail"))


@deployment.command()
@click.argument("number", type=int)
@click.option("--reason", required=True)
@json_option
def end(number: int, reason: str, as_json: bool) -> None:
    """Stop one that is under way. What it has done to its hosts stays."""
    show_row(Client().post(f"deployments/{number}/end/", {"reason": reason}), FIELDS, as_json)
