import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

from portal.cli import history
from portal.cli.client import Client, new_key
from portal.cli.output import json_option, print_json


@click.group(commands=history.COMMANDS)
def usage() -> None:
    """What has been used."""


def _save(pieces: Iterable[bytes], path: Path) -> int:
    """An export that is cut short leaves what was there before."""
    in_place = path.exists() and not path.is_file()  # such as a pipe
    final = path if in_place else path.resolve()
    partial = final if in_place else final.with_name(f".{new_key()}.partial")
    try:
        with partial.open("wb") as file:
            if not in_place and final.exists():
                shutil.copymode(final, partial)
            size = sum(map(file.write, pieces))
        if not in_place:
            partial.replace(final)
    except OSError as error:
        raise click.ClickException(f"{path} can't be written: {error.strerror}.") from None
    finally:
        if not in_place:
            with suppress(OSError):
                partial.unlink()
    return size


@usage.command()
@click.option("--from", "start", required=True, help="A date or an ISO 8601 time, in UTC unless it says.")
@click.option("--to", "end", required=True, help="The period ends just before this.")
@click.option("--tenant")
@click.option("--project")
@click.option("--institution", help="Only its members' usage.")
@click.option(
    "--group-by",
    multiple=True,
    help="Any of tenant, project, user, cluster, model and institution, with commas between.",
)
@click.option(
    "--format", "file_format", type=click.Choice(["csv", "jsonl", "focus"]), default="csv", show_default=True
)
@click.option(
    "--dialect",
    type=click.Choice(["plain", "excel", "excel-semicolon"]),
    help="Of CSV. It is plain, except that --format csv with --output is for Excel.",
)
@click.option("--energy", is_flag=True, default=None, help="GPU energy, in place of the other meters.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
    help="A file to write. With --json, its name and size are printed.",
)
@json_option
def export(
    start: str,
    end: str,
    file_format: str,
    dialect: str | None,
    output: Path | None,
    as_json: bool,
    **selection: object,
) -> None:
    """A row for each meter of a job's run or of a call, cut at the ends of the period.

    With --group-by, a row for each group and meter, with its cost. FOCUS has a row for each charge.
    """
    client, output = Client(), None if output == Path("-") else output
    if output is None and as_json:
        file_format = "focus-json" if file_format == "focus" else "json"
    elif output and file_format == "csv":
        dialect = dialect or "excel"
    query = {"from": start, "to": end, "format": file_format, "dialect": dialect, **selection}
    pieces = client.pieces(client.open("GET", "usage/", query))
    if output is None:
        for piece in pieces:
            click.echo(piece, nl=False)
        return
    size = _save(pieces, output)
    if as_json:
        print_json({"file": str(output), "bytes": size})
