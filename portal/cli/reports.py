from collections.abc import Mapping
from typing import Any

import click

from portal.cli.client import Client
from portal.cli.output import json_option, print_json, print_table

HOURS = ("capacity", "sold", "allocated", "idle", "utilisation")
SECTIONS = (
    ("days", "GPU-hours by day", ("day", *HOURS)),
    ("gpu_models", "GPU-hours by model", ("gpu_model", *HOURS)),
    ("revenue", "Revenue", ("gpu_model", "total", "currency")),
    ("reclaimable", "Reclaimable use", ("name", "gpu_hours", "earned")),
    ("shared_models", "Shared models", ("name", "gpu_hours", "input_tokens", "output_tokens", "earned")),
    ("left_to_sell", "Left to sell", ("gpu_model", "first", "last", "gpus", "sellable")),
)


def _cell(value: Any) -> object:
    if isinstance(value, Mapping):
        return " + ".join(f"{amount} {currency}" for currency, amount in value.items())
    return f"{value:,.1f}" if isinstance(value, float) else value


@click.command()
@click.option("--from", "first", metavar="DATE", help="By default, 30 days before --to.")
@click.option("--to", metavar="DATE", help="The day after the last. By default, tomorrow.")
@click.option("--gpu-model")
@click.option("--cluster")
@click.option("--ahead", type=int, metavar="DAYS", help="Of what is left to sell. By default, 365.")
@click.option("--set-target", metavar="PERCENT", help="First state the utilisation to aim for. It is kept.")
@json_option
def report(first: str | None, set_target: str | None, as_json: bool, **query: object) -> None:
    """Capacity, utilisation, revenue, and what is left to sell (staff)."""
    client = Client()
    if set_target is not None:
        client.call("PUT", "report/target/", {"percent": set_target})
    found = client.get("report/", **query, **{"from": first})
    if as_json:
        print_json(found)
        return
    click.echo(f"Utilisation is {found['total']['utilisation'] or 0:.1f}%, against {found['target']:g}%.")
    for key, title, columns in SECTIONS:
        if found[key]:
            click.echo(f"\n{title}")
            print_table(({name: _cell(row[name]) for name in columns} for row in found[key]), columns)
