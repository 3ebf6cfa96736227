"""An adopted cluster's files in the secrets folder, by which a later adoption knows it."""

import json
from pathlib import Path
from typing import Any

import click

from federation.adoption.proposal import slug_for
from federation.provisioning.keys import hand_over, write
from federation.slurm.access import Access

Json = dict[str, Any]


def _read_access(path: Path) -> Json | None:
    try:
        Access.from_json(text := path.read_text())
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        return {}
    return json.loads(text)


def _leads_to(name: str, values: Json) -> tuple[object, ...]:
    return values.get("ssh_host_key", "").split()[:2], values.get("cluster_name") or name


def settle_name(folder: Path, members: dict[str, Json], values: Json, wanted: str | None) -> tuple[str, Json]:
    """Its name in Moorage, and its access file if it was adopted before."""
    here, files = _leads_to("", values), {name: _read_access(folder / f"{name}.json") for name in members}
    for name, theirs in files.items():
        if theirs and _leads_to(name, theirs) == here:
            if wanted not in (None, name):
                raise click.ClickException(f"That cluster has joined already, as {name}.")
            return name, theirs
    name = wanted or slug_for(values["cluster_name"])
    earlier = _read_access(path := folder / f"{name}.json")
    if name in members:
        raise click.ClickException(
            f"The name {name} is taken by a cluster that is reached in another way. Give this one another "
            "with --name, unless it is that same cluster."
        )
    if earlier is not None and _leads_to(name, earlier) != here:
        raise click.ClickException(
            f"{path} leads somewhere else. Delete it, or choose another name with --name."
        )
    return name, earlier or {}


def keep_key(folder: Path, name: str, source: Path) -> str:
    """A copy, because the site workers' account may not be able to read the operator's."""
    path = folder / f"{name}.key"
    write(path, source.read_bytes())
    hand_over(path, folder)
    return str(path)
