"""What the commands for models and for services share."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from portal.cli.options import Option
from portal.cli.output import print_fields, print_json, print_table

REPLICA_FIELDS = ("workload", "state", "cluster", "tier", "reason")
POD_FIELDS = ("workload", "state", "cluster", "runtime", "pod", "reason")
SERVING = (
    click.option("--description"),
    click.option("--serving", type=click.Choice(["on-demand", "always-on"])),
    click.option(
        "--tier", type=click.Choice(["guaranteed", "flexible", "reclaimable"]), help="Of its minimum."
    ),
    click.option("--cluster", help="By default, Moorage chooses."),
    click.option("--gpu-model"),
    click.option(
        "--runtime",
        type=click.Choice(["slurm", "kubernetes"]),
        help="With kubernetes, it needs an image, and runs on the nodes that are lent to its project.",
    ),
    click.option("--image", help="To run in: an Enroot image, or on Kubernetes a container image's name."),
    click.option("--min-replicas", type=int),
    click.option("--max-replicas", type=int),
    click.option("--idle-seconds", type=int, help="Unused for this long, a replica stops."),
    click.option("--start-seconds", type=int, help="A replica that isn't ready by then stops."),
    click.option("--concurrency", type=int, help="Requests at once, on each replica."),
)

to_option = click.option("--to", required=True, metavar="CLUSTER")


def list_option(flag: str, name: str, help_text: str) -> Option:
    """Left out, it changes nothing. Given once as '', it empties the list."""
    return click.option(
        flag,
        name,
        multiple=True,
        callback=lambda _ctx, _option, values: list(filter(None, values)) if values else None,
        help=f"{help_text} Repeat it for more, or give '' for none.",
    )


def read_file(path: str) -> str:
    try:
        with click.open_file(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise click.ClickException(f"{path}: {error.strerror}.") from None
    try:
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise click.ClickException(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def show_endpoint(row: Mapping[str, Any], names: Sequence[str], as_json: bool) -> None:
    if as_json:
        print_json(row)
        return
    fields = {name: row[name] for name in names} | (row["settings"] or {})
    fields = {name: " ".join(value) if isinstance(value, list) else value for name, value in fields.items()}
    print_fields({name: value for name, value in fields.items() if value not in (None, "")})
    if row["replicas"]:
        click.echo()
        in_pods = any(replica.get("runtime") == "kubernetes" for replica in row["replicas"])
        print_table(row["replicas"], POD_FIELDS if in_pods else REPLICA_FIELDS)
