"""`moorage hardware idle` and `idle-policy`."""

from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.output import json_option, show_row, show_rows

COLUMNS = (
    "workload",
    "tenant",
    "user",
    "cluster",
    "tier",
    "state",
    "idle_gpus",
    "held_gpus",
    "since",
    "reclaim_at",
)
POLICY = ("enabled", "threshold", "warn_minutes", "reclaim", "reclaim_minutes", "reclaim_tiers")


@click.command()
@click.option("--all", "everything", is_flag=True, help="Those that were idle earlier, too.")
@click.option("--tenant")
@click.option("--cluster")
@json_option
def idle(everything: bool, as_json: bool, **filters: str | None) -> None:
    """Workloads that hold GPUs and don't use them (staff)."""
    query = given({"state": None if everything else "idle", **filters})
    show_rows(Client().all("idle-workloads/", **query), COLUMNS, as_json)


@click.command("idle-policy")
@click.option("--enabled/--disabled", default=None)
@click.option("--threshold", type=float, help="The utilisation, in percent, up to which a GPU is idle.")
@click.option("--warn-minutes", type=int, help="How long it must be idle.")
@click.option("--reclaim/--no-reclaim", default=None, help="Cancel work that stays idle after its warning.")
@click.option("--reclaim-minutes", type=int, help="From the warning.")
@click.option("--reclaim-tier", "tiers", multiple=True, help="Once for each tier that may be reclaimed.")
@json_option
def idle_policy(tiers: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Show when GPUs count as idle and what follows, or change it (staff)."""
    changes = {name: value for name, value in options.items() if value is not None}
    changes |= {"reclaim_tiers": list(tiers)} if tiers else {}
    client = Client()
    policy = client.call("PATCH", "idle-policy/", changes) if changes else client.get("idle-policy/")
    show_row(policy, POLICY, as_json)
