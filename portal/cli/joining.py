"""What adopting and deploying share. Both run on the host of the site workers, beside their secrets."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from federation.provisioning.keys import hand_over, write
from federation.slurm.access import Access
from portal.cli.client import Client, segment

secrets_option = click.option(
    "--secrets-dir",
    envvar="MOORAGE_SECRETS_DIR",
    required=True,
    type=click.Path(file_okay=False, exists=True, writable=True, resolve_path=True, path_type=Path),
    help="The folder that `moorage serve sites` watches. By default, MOORAGE_SECRETS_DIR.",
)


def write_access(folder: Path, name: str, values: Mapping[str, object]) -> Path:
    """Whole or not at all, since a site worker may be reading it."""
    text = json.dumps(values, indent=2) + "\n"
    try:
        Access.from_json(text)
    except ValueError as error:
        raise click.ClickException(f"The access file of {name} would be wrong: {error}.") from None
    path = folder / f"{name}.json"
    write(path, text.encode())
    hand_over(path, folder)
    return path


def wait_until_online(client: Client, name: str, seconds: float) -> dict[str, Any]:
    """The cluster, once its site worker has surveyed it."""
    deadline = time.monotonic() + seconds
    while True:
        row = client.get(f"clusters/{segment(name)}/")
        if row["state"] == "online" and row["slurm_version"]:
            return row
        if time.monotonic() > deadline:
            why = row["last_error"] or "No site worker has looked at it. Is `moorage serve sites` running?"
            raise click.ClickException(f"{name} has joined, but is not online after {seconds:.0f} s. {why}")
        time.sleep(0.5)
