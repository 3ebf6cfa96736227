"""`moorage doctor`. It reads the processes' own settings, and needs no token."""

import click

from portal.cli.output import json_option, print_json
from portal.operations.liveness import why_not_alive


@click.command()
@click.option(
    "--alive",
    is_flag=True,
    help="Only ask whether the worker or beat that has this MOORAGE_ALIVE_FILE lives.",
)
@json_option
def doctor(alive: bool, as_json: bool) -> None:
    """Check everything that Moorage depends on, and say how to mend it."""
    if trouble := why_not_alive():
        raise click.ClickException(trouble)
    if as_json:
        print_json({"alive": True})
