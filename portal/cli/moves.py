"""Showing a workload's moves, and following one to its end."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from time import sleep
from typing import Any

import click

from portal.cli.client import Away, Client
from portal.cli.output import plain, print_notes, print_table

COLUMNS = (
    *("move", "method", "trigger", "from", "to", "phase"),
    *("state", "sent", "rounds", "pause", "transport", "reason"),
)
POLL_SECONDS = 0.5


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def print_moves(moves: Sequence[Mapping[str, Any]]) -> None:
    rows = [
        {
            **move,
            "move": number,
            "state": move["state_bytes"] and _size(move["state_bytes"]),
            "sent": move["sent_bytes"] and _size(move["sent_bytes"]),
            "pause": None if move["pause_seconds"] is None else f"{move['pause_seconds']:.3f} s",
            "transport": move.get("transport"),  # an earlier release's server has none
            "reason": move["reason"] or move["why"],
        }
        for number, move in enumerate(moves, 1)
    ]
    print_table(rows, COLUMNS)


def wait_for_move(client: Client, row: dict[str, Any]) -> dict[str, Any]:
    """Follow the workload's last move, and fail if it does. Returns the workload as the move left it."""
    position, shown = len(row["moves"]) - 1, 0
    while True:
        move = row["moves"][position]
        began = datetime.fromisoformat(move["created_at"])
        for step in move["phases"][shown:]:
            after = (datetime.fromisoformat(step["at"]) - began).total_seconds()
            click.echo(f"{after:7.1f} s  {step['phase']}", err=True)
        shown = len(move["phases"])
        if move["phase"] == "failed":
            raise click.ClickException(plain(f"{row['id']} did not move to {move['to']}. {move['reason']}"))
        if move["ended_at"]:
            return row
        sleep(POLL_SECONDS)
        try:
            row = client.get(f"workloads/{row['id']}/")
        except Away as error:
            print_notes([f"{error.message} Trying again."])
            sleep(10 * POLL_SECONDS)
