"""What the fleet has beside its clusters: GPUs, volumes and links."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from portal.cli.client import Client
from portal.cli.output import json_option, show_rows

CARD_FIELDS = ("vendor", "memory_gb", "compute_capability", "precisions")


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
    _show(
        Client().all("links/"), ("one", "other", "gbps", "latency_ms", "measured_at", "last_error"), as_json
    )
