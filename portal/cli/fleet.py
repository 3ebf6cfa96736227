"""What the fleet has beside its clusters: GPUs, volumes and links."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, show_row, show_rows

CARD_FIELDS = ("vendor", "memory_gb", "compute_capability", "precisions")
LINK_FIELDS = ("one", "other", "gbps", "fabric", "trusted", "latency_ms", "measured_at", "last_error")


def _show(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    joined = [{k: ",".join(v) if isinstance(v, list) else v for k, v in row.items()} for row in rows]
    show_rows(rows if as_json else joined, columns, as_json)


@click.group()
def gpu() -> None:
    """Kinds of GPU."""


@gpu.command("list")
@json_option
def list_gpu_models(as_json: bool) -> None:
    """Each cluster's GPU models, and the cards that they stand for."""
    rows = Client().all("gpu-models/")
    for row in () if as_json else rows:
        card = row["card"]
        row.update({name: card[name] or None for name in CARD_FIELDS}, card=card["title"] and card["name"])
    _show(rows, ("cluster", "name", "standing", "card", *CARD_FIELDS), as_json)


@gpu.command()
@json_option
def catalogue(as_json: bool) -> None:
    """Every card that Moorage knows."""
    _show(Client().all("catalogue/"), ("name", "family", "island", *CARD_FIELDS), as_json)


@click.group()
def volume() -> None:
    """Shared file systems."""


@volume.command("list")
@json_option
def list_volumes(as_json: bool) -> None:
    """Those that your projects may use, and the clusters that mount them."""
    columns = ("name", "kind", "path", "clusters", "home", "public", "projects")
    _show(Client().all("volumes/"), columns, as_json)


@click.group()
def link() -> None:
    """The network between clusters (staff)."""


@link.command("list")
@json_option
def list_links(as_json: bool) -> None:
    """Each link's stated bandwidth and measured round trip."""
    _show(Client().all("links/"), LINK_FIELDS, as_json)


@link.command("set")
@click.argument("ends", nargs=2, metavar="CLUSTER CLUSTER")
@click.option("--gbps", type=float, help="Its bandwidth.")
@click.option(
    "--fabric", metavar="NETWORKS", help="Those that moves use, such as 10.8.0.0/16. Empty for none."
)
@click.option("--trusted/--untrusted", default=None, help="Moves over a trusted link are not encrypted.")
@json_option
def set_link(ends: tuple[str, str], as_json: bool, **options: object) -> None:
    """Describe the link between two clusters."""
    if not (body := given(options)):
        raise click.UsageError("Give --gbps, --fabric, --trusted or --untrusted.")
    client = Client()
    found = next((row for row in client.all("links/") if {row["one"], row["other"]} == set(ends)), None)
    if found is None:
        raise click.ClickException(f"No link joins {ends[0]!r} and {ends[1]!r}. See `moorage link list`.")
    show_row(client.call("PATCH", f"links/{found['id']}/", body), LINK_FIELDS, as_json)
