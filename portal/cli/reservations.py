from collections.abc import Callable, Sequence
from typing import Any

import click

from portal.cli.client import Client, given, segment
from portal.cli.output import json_option, show_row, show_rows

RESERVATION = ("id", "name", "project", "cluster", "gpu_model", "gpus", "starts", "ends", "state")
MAINTENANCE = ("id", "cluster", "starts", "ends", "state", "reason")


def term_options(command: Callable[..., None]) -> Callable[..., None]:
    ends = click.option("--to", "ends", required=True, help="It ends just before this.")
    starts = click.option("--from", "starts", help="A date or an ISO 8601 time, in UTC. By default, now.")
    return starts(ends(json_option(command)))


def _list_and_cancel(group: click.Group, path: str, fields: Sequence[str], cancelling: str) -> None:
    @group.command("list", help="The latest first.")
    @json_option
    def list_all(as_json: bool) -> None:
        show_rows(Client().all(path), fields, as_json)

    @group.command(help=cancelling)
    @click.argument("window_id", metavar="ID")
    @json_option
    def cancel(window_id: str, as_json: bool) -> None:
        show_row(Client().post(f"{path}{segment(window_id)}/cancel/"), fields, as_json)


@click.group()
def reservation() -> None:
    """GPUs that are booked for a time."""


@reservation.command()
@click.option("--project", help="Leaves out clusters that it may not use.")
@term_options
def availability(as_json: bool, **query: Any) -> None:
    """How many GPUs can be booked for all of a time."""
    show_rows(Client().get("availability/", **query), ("cluster", "gpu_model", "gpus"), as_json)


@reservation.command("book")
@click.option("--project", required=True)
@click.option("--gpus", type=int, required=True, help="They are rounded up to whole nodes.")
@click.option("--gpu-model", required=True)
@click.option("--cluster")
@click.option("--name")
@term_options
def book_reservation(as_json: bool, **options: Any) -> None:
    """Book GPUs. Use them with `submit --reservation ID`."""
    show_row(Client().post("reservations/", given(options)), RESERVATION, as_json)


@click.group()
def maintenance() -> None:
    """Times at which nodes take no work."""


@maintenance.command("book")
@click.argument("cluster")
@click.option("--nodes", help="A host list, such as gpu[01-04]. By default, all of them.")
@click.option("--reason", required=True, help="Tenants see it.")
@click.option("--force", is_flag=True, help="Even if commitments go short meanwhile.")
@term_options
def book_maintenance(as_json: bool, **options: Any) -> None:
    """Keep nodes free of work (staff)."""
    show_row(Client().post("maintenance/", given(options)), MAINTENANCE, as_json)


_list_and_cancel(reservation, "reservations/", RESERVATION, "Give it up. Work in it is cancelled too.")
_list_and_cancel(maintenance, "maintenance/", MAINTENANCE, "Give the nodes back (staff).")
