import click

from portal.cli.client import Client
from portal.cli.output import json_option, print_json, show_rows


@click.group()
def template() -> None:
    """Job scripts to start from."""


@template.command("list")
@json_option
def list_templates(as_json: bool) -> None:
    """For training, a sweep and an evaluation."""
    show_rows(Client().get("job-templates/"), ("slug", "summary"), as_json)


@template.command()
@click.argument("slug")
@json_option
def show(slug: str, as_json: bool) -> None:
    """Print its script, to save and submit."""
    rows = {row["slug"]: row for row in Client().get("job-templates/")}
    if slug not in rows:
        raise click.ClickException(f"There is no template {slug!r}. Use one of: {', '.join(rows)}.")
    if as_json:
        print_json(rows[slug])
    else:
        click.echo(rows[slug]["script"], nl=False)
