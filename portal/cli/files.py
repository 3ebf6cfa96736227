import os
import posixpath
import secrets
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import click

from federation.slurm.file_names import name_as_text
from portal.cli.client import Away, Client, given
from portal.cli.options import with_options
from portal.cli.output import json_option, print_json, show_row, show_rows

FOLDER_FIELDS = ("tenant", "project", "volume", "path", "used_bytes", "quota_gb", "ready", "problem")
TRIES = 4


place_options = with_options(
    json_option,
    click.option("--project", help="For a project's folder."),
    click.option("--volume", help="If the project has folders on several."),
    click.option("--workload", help="For a folder of one of your own workloads."),
    click.option("--attempt", type=int, help="Of the workload. By default, its last."),
    click.option("--area", type=click.Choice(["directory", "output", "state"]), help="Of the workload."),
)


def _text(path: str) -> str:
    """A shell can pass bytes that aren't UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


@click.group()
def file() -> None:
    """Files in your projects' folders and your workloads'. A PATH is inside the folder."""


@file.command()
@click.option("--project")
@click.option("--tenant")
@json_option
def folders(as_json: bool, **filters: object) -> None:
    """Projects' folders, and their use of their storage quotas."""
    show_rows(Client().all("folders/", **filters), FOLDER_FIELDS, as_json)


@file.command()
@click.option("--project", required=True)
@click.option("--volume", required=True)
@click.option("--gb", type=int)
@click.option("--none", "lift", is_flag=True, help="Lift the quota.")
@json_option
def quota(project: str, volume: str, gb: int | None, lift: bool, as_json: bool) -> None:
    """Set a project's storage quota on a volume. Staff only."""
    if lift == (gb is not None):
        raise click.UsageError("Give either --gb or --none.")
    row = Client().post("folders/", {"project": project, "volume": volume, "quota_gb": gb})
    show_row(row, FOLDER_FIELDS, as_json)


@file.command("list")
@click.argument("path", default="")
@place_options
def list_files(path: str, as_json: bool, **place: object) -> None:
    """What is in a folder."""
    rows = Client().all("files/", path=_text(path), **place)
    show_rows(rows, ("kind", "size", "modified_at", "name"), as_json)


@file.command()
@click.argument("path")
@place_options
def mkdir(path: str, as_json: bool, **place: object) -> None:
    """Make a folder."""
    row = Client().post("files/", given(place) | {"path": _text(path)})
    if as_json:
        print_json(row)


@file.command()
@click.argument("path")
@click.option("-r", "--recursive", is_flag=True, help="Delete a folder with all that is in it.")
@place_options
def delete(path: str, as_json: bool, **options: object) -> None:
    """Delete a file or a folder, for good."""
    Client().open("DELETE", "files/", options | {"path": _text(path)})
    if as_json:
        print_json({"path": _text(path), "deleted": True})


def _put(client: Client, upload: dict[str, Any], piece: bytes) -> dict[str, Any]:
    def put() -> dict[str, Any]:
        # The key lets the client send it again, which is harmless.
        return client.call(
            "PUT", f"uploads/{upload['id']}/", piece, key=upload["id"], offset=upload["received"]
        )

    for pause in range(1, TRIES):
        with suppress(Away):
            return put()
        time.sleep(pause)
    return put()


@file.command()
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("path", default="")
@click.option("--overwrite", is_flag=True, help="Replace a file of the same name.")
@place_options
def upload(source: Path, path: str, overwrite: bool, as_json: bool, **place: object) -> None:
    """Copy the file SOURCE to PATH. If that is left out or ends in a slash, it keeps its name."""
    client, path = Client(), _text(path)
    if not path or path.endswith("/"):
        path += name_as_text(os.fsencode(source.name))
    if not stat.S_ISREG((found := source.stat()).st_mode):
        raise click.ClickException(f"{source} is a pipe or a device. Save it as a file first.")
    row = client.post(
        "uploads/", given(place) | {"path": path, "size": found.st_size, "overwrite": overwrite}
    )
    try:
        with source.open("rb") as stream:
            while not row["done"]:
                if not (piece := stream.read(min(row["piece_bytes"], row["size"] - row["received"]))):
                    raise click.ClickException(f"{source} got shorter while it was being read.")
                row = _put(client, row, piece)
    except OSError as error:
        raise click.ClickException(f"{source} can't be read: {error.strerror}") from None
    finally:
        if not row["done"]:
            with suppress(click.ClickException):
                Client().call("DELETE", f"uploads/{row['id']}/")
    show_row(row, ("path", "size"), as_json)


def _fetch(query: dict[str, object], out: BinaryIO) -> int:
    client = Client()
    response = client.open("GET", "files/content/", query)
    expected = response.length
    size = sum(out.write(piece) for piece in client.pieces(response))
    if expected not in (None, size):
        raise click.ClickException("The download was cut short. The file may have changed meanwhile.")
    return size


@file.command()
@click.argument("path")
@click.argument("target", default=".")
@click.option("--overwrite", is_flag=True, help="Replace a file of the same name.")
@place_options
def download(path: str, target: str, overwrite: bool, as_json: bool, **place: object) -> None:
    """Copy the file at PATH to TARGET: a file, a folder, or - for standard output."""
    query = place | {"path": _text(path)}
    if target == "-":
        _fetch(query, sys.stdout.buffer)
        return
    saved = Path(target, posixpath.basename(path.rstrip("/"))) if os.path.isdir(target) else Path(target)
    if os.path.lexists(saved) and not (overwrite and saved.is_file()):
        raise click.ClickException(f"{saved} is there already. Add --overwrite to replace a file.")
    draft = saved.parent / f".moorage-download-{secrets.token_hex(6)}"
    try:
        with draft.open("xb") as out:
            size = _fetch(query, out)
        draft.replace(saved)
    except OSError as error:
        raise click.ClickException(f"{saved} can't be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    show_row({"path": _text(str(saved)), "size": size}, ("path", "size"), as_json)
