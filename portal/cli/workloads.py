import time
from collections.abc import Callable, Mapping
from typing import Any

import click

from portal.cli.client import Away, Client, given, new_key, segment
from portal.cli.moves import print_moves, wait_for_move
from portal.cli.output import json_option, print_fields, print_json, print_notes, print_table, show_rows

FIELDS = (
    *("id", "name", "project", "tier", "state", "reason", "estimated_start", "deadline"),
    *("cause", "exit_code", "cluster", "slurm_job_id", "movable"),
)
VERDICT_FIELDS = ("cluster", "gpu_model", "score", "reason")
FOLLOW_SECONDS = 1


def print_workload(row: Mapping[str, Any]) -> None:
    print_notes(row["notes"])
    if row["deadline_at_risk"]:
        click.echo("Warning: it may not end by its deadline.", err=True)
    fields = {name: row[name] for name in FIELDS} | row["request"]
    print_fields({name: value for name, value in fields.items() if value not in (None, "", [])})
    if len(row["attempts"]) > 1:
        click.echo()
        print_table(row["attempts"], ("number", "cluster", "slurm_job_id", "state", "reason"))
    if row["moves"]:
        click.echo()
        print_moves(row["moves"])


def _show(row: Mapping[str, Any], as_json: bool) -> None:
    (print_json if as_json else print_workload)(row)


def follow_output(
    client: Client,
    workload_id: str,
    which: Mapping[str, object],
    write: Callable[[str], object],
    *,
    wait: bool = True,
) -> dict[str, Any]:
    """Write the output up to its present end or, with `wait`, its last. Returns the last piece."""
    offset, file = 0, ""
    while True:
        try:
            piece = client.get(f"workloads/{segment(workload_id)}/logs/", offset=offset, **which)
        except Away as error:
            if not wait:
                raise
            print_notes([f"{error.message} Trying again."])
            time.sleep(5 * FOLLOW_SECONDS)
            continue
        if offset and piece["file"] not in (file, ""):
            offset = 0
            continue
        write(piece["text"])
        caught_up = piece["next_offset"] >= piece["size"] or not piece["text"]
        if piece["complete"] or (caught_up and not wait):
            return piece
        if piece["file"]:
            offset, file = piece["next_offset"], piece["file"]
        if caught_up:
            time.sleep(FOLLOW_SECONDS)


def follow_to_the_end(client: Client, row: Mapping[str, Any], as_json: bool) -> dict[str, Any]:
    """Print a new workload's output, and fail if it does. Returns the workload as it ended."""
    print_notes(() if as_json else [*row["notes"], f"This is workload {row['id']}."])
    follow_output(client, row["id"], {}, lambda text: click.echo(text, nl=False, err=as_json))
    ended = client.get(f"workloads/{row['id']}/")
    if ended["state"] != "succeeded":
        raise click.ClickException(f"{ended['id']} {ended['state']}. {ended['reason']}")
    return ended


@click.group()
def workload() -> None:
    """Workloads."""


@workload.command("list")
@click.option("--project")
@click.option("--tenant")
@click.option("--cluster")
@click.option("--user")
@click.option("--state", multiple=True)
@json_option
def list_workloads(as_json: bool, **filters: object) -> None:
    """Newest first."""
    rows = Client().all("workloads/", **filters)
    if not as_json:
        rows = [row | {"gpus": row["request"]["gpus"]} for row in rows]
    show_rows(rows, ("id", "name", "project", "state", "tier", "gpus", "cluster", "reason"), as_json)


@workload.command()
@click.argument("workload_id", metavar="ID")
@json_option
def show(workload_id: str, as_json: bool) -> None:
    """Its state, and why."""
    _show(Client().get(f"workloads/{segment(workload_id)}/"), as_json)


@workload.command()
@click.argument("workload_id", metavar="ID")
@json_option
def why(workload_id: str, as_json: bool) -> None:
    """Why each cluster won or lost, when it was last placed."""
    show_rows(Client().get(f"workloads/{segment(workload_id)}/verdicts/"), VERDICT_FIELDS, as_json)


@workload.command()
@click.argument("workload_id", metavar="ID")
@json_option
def cancel(workload_id: str, as_json: bool) -> None:
    """Stop it, or take it out of the queue."""
    _show(Client().post(f"workloads/{segment(workload_id)}/cancel/"), as_json)


@workload.command()
@click.argument("workload_id", metavar="ID")
@click.option("--to", metavar="CLUSTER", help="By default, wherever there is room.")
@click.option("--cross-vendor", is_flag=True, help="A checkpoint may go to another vendor's GPUs.")
@click.option("--wait", is_flag=True, help="Show each phase until the move ends, and fail if it does.")
@json_option
def move(workload_id: str, wait: bool, as_json: bool, **body: object) -> None:
    """Take it to another cluster while it runs. It keeps its id and its log."""
    client = Client()
    row = client.post(f"workloads/{segment(workload_id)}/move/", given(body))
    if wait:
        row = wait_for_move(client, row)
    _show(row, as_json)


@workload.command()
@click.argument("workload_id", metavar="ID")
@json_option
def resubmit(workload_id: str, as_json: bool) -> None:
    """Make a new workload from the same request."""
    _show(Client().post(f"workloads/{segment(workload_id)}/resubmit/", key=new_key()), as_json)


@workload.command()
@click.argument("workload_id", metavar="ID")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the workload ends.")
@click.option("--task", type=int, help="Of an array. By default, the first.")
@click.option("--attempt", type=int, help="By default, the last that started, or all of a movable one's.")
@json_option
def logs(workload_id: str, follow: bool, as_json: bool, **which: object) -> None:
    """Its output. If it keeps errors in a file of their own, they follow on standard error."""
    client = Client()
    text: list[str] = []
    errors: list[str] = []
    last = follow_output(
        client, workload_id, which, text.append if as_json else lambda t: click.echo(t, nl=False), wait=follow
    )
    if last["has_stderr"]:
        follow_output(client, workload_id, which | {"stream": "stderr"}, errors.append, wait=False)
    if as_json:
        where = {name: last[name] for name in ("attempt", "task", "complete")}
        print_json({"id": workload_id, "text": "".join(text), "stderr": "".join(errors), **where})
    else:
        click.echo("".join(errors), nl=False, err=True)
