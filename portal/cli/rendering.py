"""`moorage cluster render`: Slurm's configuration for an inventory, with no server."""

import re
from pathlib import Path

import click

from federation.provisioning import rendering
from federation.provisioning.inventory import Inventory, InventoryError, Role
from federation.provisioning.reading import read_inventory
from portal.cli.output import json_option, plain, print_json, print_notes

inventory_argument = click.argument(
    "file", metavar="INVENTORY", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
cluster_option = click.option(
    "--cluster", default="", metavar="NAME", help="Which of the file's clusters, or its name if it has none."
)


def load_inventory(file: Path, cluster: str = "") -> Inventory:
    try:
        inventory = read_inventory(file.read_bytes(), file.name, cluster=cluster)
    except OSError as error:
        raise click.ClickException(f"{file} can't be read: {error.strerror}.") from None
    except InventoryError as error:
        raise click.ClickException("\n".join(map(plain, str(error).splitlines()))) from None
    print_notes(inventory.notes)
    return inventory


def _release(_context: click.Context, _option: click.Parameter, text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d\d)\.(\d\d?)(\.\d+)?", text)):
        raise click.BadParameter("Write it as `sinfo --version` does, such as 24.11.")
    return int(found[1]), int(found[2])


@click.command()
@inventory_argument
@click.option("--out", required=True, metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@cluster_option
@click.option("--slurm", "release", default="22.05", callback=_release, help="The oldest release to serve.")
@json_option
def render(file: Path, out: Path, cluster: str, release: tuple[int, int], as_json: bool) -> None:
    """Write slurm.conf, gres.conf, topology.conf and cgroup.conf for a YAML, CSV or Excel inventory."""
    inventory = load_inventory(file, cluster)
    files = rendering.render(inventory, release)
    partitions = out / rendering.PARTITIONS
    try:
        partitions.parent.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (out / name).write_text(text)
        if not partitions.exists():  # on a running cluster, it holds Moorage's partitions
            partitions.write_text("# Moorage writes its partitions here, once the cluster has joined.\n")
    except OSError as error:
        raise click.ClickException(f"{error.filename or out} can't be written: {error.strerror}.") from None
    nodes, controller = inventory.having(Role.COMPUTE), inventory.controller.name
    gpus, names = sum(node.gpus for node in nodes), [*files, rendering.PARTITIONS]
    if as_json:
        summary = {"cluster": inventory.cluster, "controller": controller, "nodes": len(nodes), "gpus": gpus}
        print_json(summary | {"files": [str(out / name) for name in names]})
    else:
        click.echo(f"{inventory.cluster}: {len(nodes)} nodes and {gpus} GPUs, controlled from {controller}.")
        click.echo(f"In {out}: {', '.join(names)}.")
