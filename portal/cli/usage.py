import click

from portal.cli import history
from portal.cli.client import Client
from portal.cli.output import json_option


@click.group(commands=history.COMMANDS)
def usage() -> None:
    """What has been used."""


@usage.command()
@click.option("--from", "start", required=True, help="A date or an ISO 8601 time, in UTC unless it says.")
@click.option("--to", "end", required=True, help="The period ends just before this.")
@click.option("--tenant")
@click.option("--project")
@click.option("--format", "file_format", type=click.Choice(["csv"]), default="csv", show_default=True)
@json_option
def export(
    start: str, end: str, tenant: str | None, project: str | None, file_format: str, as_json: bool
) -> None:
    """A row for each meter of a job's run or of a call, cut at the ends of the period."""
    client = Client()
    query = {"from": start, "to": end, "tenant": tenant, "project": project}
    response = client.open("GET", "usage/", query | {"format": "json" if as_json else file_format})
    for piece in client.pieces(response):
        click.echo(piece, nl=False)
