import time
from typing import Any

import click

from portal.cli.client import Client, given, segment
from portal.cli.output import json_option, plain, show_row, show_rows

COLUMNS = ("id", "project", "user", "profile", "state", "cluster", "reason")
FIELDS = (*COLUMNS, "tier", "estimated_start", "stops_at", "folder", "url")
PROFILE_COLUMNS = ("name", "title", "gpus", "gpu_model", "tier", "hours", "idle_minutes")
PAUSE_SECONDS = 1


@click.group()
def notebook() -> None:
    """JupyterLab on a GPU, in your browser."""


def _when_settled(client: Client, row: dict[str, Any]) -> dict[str, Any]:
    said = ""
    while row["state"] not in ("ready", "stopped"):
        if row["reason"] and row["reason"] != said:
            click.echo(plain(said := row["reason"]), err=True)
        time.sleep(PAUSE_SECONDS)
        row = client.get(f"notebooks/{row['id']}/")
    if row["state"] == "stopped":
        raise click.ClickException(f"The notebook {row['id']} has stopped. {plain(row['reason'])}")
    return row


@notebook.command()
@click.option("--project", required=True)
@click.option("--profile", help="One of `moorage notebook profiles`. By default, the first.")
@click.option("--wait", is_flag=True, help="Return once it is ready, with the link that opens it.")
@json_option
def start(wait: bool, as_json: bool, **options: object) -> None:
    """Ask for a notebook."""
    client = Client()
    row = client.post("notebooks/", given(options))
    show_row(_when_settled(client, row) if wait else row, FIELDS, as_json)


@notebook.command("list")
@click.option("--state", type=click.Choice(["queued", "starting", "ready", "stopped"]))
@click.option("--project")
@click.option("--tenant")
@click.option("--user")
@json_option
def list_notebooks(as_json: bool, **filters: object) -> None:
    """Your own, and those of the projects that you manage."""
    show_rows(Client().all("notebooks/", **filters), COLUMNS, as_json)


@notebook.command()
@click.argument("notebook_id", metavar="ID")
@json_option
def show(notebook_id: str, as_json: bool) -> None:
    """What it waits for, or the link that opens it."""
    show_row(Client().get(f"notebooks/{segment(notebook_id)}/"), FIELDS, as_json)


@notebook.command()
@click.argument("notebook_id", metavar="ID")
@json_option
def stop(notebook_id: str, as_json: bool) -> None:
    """Free its GPUs. Its files stay."""
    show_row(Client().post(f"notebooks/{segment(notebook_id)}/stop/"), COLUMNS, as_json)


@notebook.command()
@json_option
def profiles(as_json: bool) -> None:
    """The sizes of notebook on offer."""
    show_rows(Client().get("notebook-profiles/"), PROFILE_COLUMNS, as_json)
