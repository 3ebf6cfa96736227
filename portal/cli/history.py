"""The `usage` commands for a site's earlier jobs, and for the ledger's checks against Slurm."""

import time
import zlib
from typing import Any, BinaryIO

import click

from portal.cli.client import Client, FileBytes, given
from portal.cli.output import json_option, plain, print_fields, print_json, print_notes, show_row, show_rows

IMPORT_SECONDS = 6 * 3600
CHECK_SECONDS = 600
ACCOUNT = (
    "cluster",
    "name",
    "jobs",
    "gpu_seconds",
    "cpu_seconds",
    "first_start",
    "last_end",
    "tenant",
    "project",
)
CHECK = ("id", "cluster", "state", "start", "end", "jobs", "differences", "error")
DIFFERENCE = ("id", "cluster", "slurm_job_id", "tenant", "project", "meter", "in_ledger", "in_slurm", "state")


def _gzipped(file: BinaryIO) -> FileBytes:
    """A year of accounting shrinks tenfold."""
    piece = file.read(1 << 20)
    if piece.startswith(b"\x1f\x8b"):
        return FileBytes(piece + file.read())
    packer, packed = zlib.compressobj(3, wbits=31), bytearray()
    while piece:
        packed += packer.compress(piece)
        piece = file.read(1 << 20)
    return FileBytes(packed + packer.flush())


@click.command("import-sacct")
@click.argument("file", type=click.File("rb"))
@click.option("--cluster", required=True, help="Where its jobs ran.")
@click.option("--zone", help="Of its times, such as Europe/Oslo. Default: as in the last import, or UTC.")
@click.option("--columns", help="sacct's --format, if the file has no header.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates such as 01/02/2026.")
@click.option(
    "--repeated-hour",
    type=click.Choice(["first", "second"]),
    help="For a job in the hour that daylight saving repeats, when Elapsed doesn't say which.",
)
@json_option
def import_sacct(file: BinaryIO, as_json: bool, **options: Any) -> None:
    """Staff only. Load finished jobs from sacct's output: text, JSON, CSV or .xlsx."""
    done = Client(timeout=IMPORT_SECONDS).post("usage/import-sacct/", _gzipped(file), **options)
    if as_json:
        print_json(done)
        return
    reasons = ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in done["reasons"].items())
    fields = {name: done[name] for name in ("imported", "skipped", "gpu_seconds", "cpu_seconds", "zone")}
    print_fields(fields | ({"skipped": f"{done['skipped']} ({reasons})"} if reasons else {}))
    waiting = f"Jobs that wait for a project: {done['unassigned']}. See `moorage usage accounts`."
    print_notes([*done["notes"], *[waiting] * bool(done["unassigned"])])


@click.command()
@click.option("--cluster")
@click.option("--all", "everything", is_flag=True, help="Also those that have a project.")
@json_option
def accounts(cluster: str | None, everything: bool, as_json: bool) -> None:
    """Staff only. Imported accounts that wait for a project, with their totals."""
    rows = Client().all("imported-accounts/", cluster=cluster, unassigned=None if everything else "true")
    show_rows(rows, ACCOUNT if everything else ACCOUNT[:-2], as_json)


@click.command()
@click.argument("account")
@click.option("--project", required=True, help="PROJECT, or TENANT/PROJECT.")
@click.option("--cluster", help="Needed if several have such an account.")
@json_option
def assign(account: str, project: str, cluster: str | None, as_json: bool) -> None:
    """Staff only. Put an imported account's jobs in the ledger as a project's. It can't be undone."""
    client = Client(timeout=IMPORT_SECONDS)
    rows = [
        row
        for row in client.all("imported-accounts/", cluster=cluster, name=account)
        if row["name"] == account
    ]
    if not rows:
        raise click.ClickException(f"No imported job ran in {account!r}. See `moorage usage accounts`.")
    if len(rows) > 1:
        clusters = ", ".join(row["cluster"] for row in rows)
        raise click.ClickException(f"{account!r} is on {clusters}. Name one with --cluster.")
    show_row(
        client.post(f"imported-accounts/{rows[0]['id']}/assign/", {"project": project}), ACCOUNT, as_json
    )


@click.command()
@click.option("--cluster", help="Default: every cluster.")
@click.option("--month", help="Such as 2026-03. Default: the days since the last check.")
@click.option("--no-wait", is_flag=True, help="Only ask for it.")
@json_option
def check(no_wait: bool, as_json: bool, **options: Any) -> None:
    """Staff only. Compare the ledger with Slurm's accounting now. Fails unless they agree."""
    client, deadline = Client(), time.monotonic() + CHECK_SECONDS
    rows = client.post("ledger-checks/", given(options))["checks"]
    while not no_wait and time.monotonic() < deadline and any(row["state"] == "pending" for row in rows):
        time.sleep(0.5)
        rows = [client.get(f"ledger-checks/{r['id']}/") if r["state"] == "pending" else r for r in rows]
    show_rows(rows, CHECK, as_json)
    troubles = {
        "differs": "the ledger differs. See `moorage usage differences`.",
        "pending": "its site worker hasn't finished. See `moorage usage checks`.",
    }
    if not no_wait and (bad := next((row for row in rows if row["state"] != "agreed"), None)):
        raise click.ClickException(f"{bad['cluster']}: {troubles.get(bad['state']) or plain(bad['error'])}")


@click.command()
@click.option("--cluster")
@json_option
def checks(cluster: str | None, as_json: bool) -> None:
    """Staff only. The ledger's checks, newest first."""
    show_rows(Client().all("ledger-checks/", cluster=cluster), CHECK, as_json)


@click.command()
@click.option("--cluster")
@click.option("--tenant")
@click.option("--all", "everything", is_flag=True, help="Also those that are resolved or accepted.")
@json_option
def differences(everything: bool, as_json: bool, **filters: Any) -> None:
    """Staff only. Jobs for which the ledger and Slurm's accounting differ."""
    rows = Client().all("ledger-differences/", state=None if everything else "standing", **filters)
    show_rows(rows, DIFFERENCE, as_json)


@click.command()
@click.argument("difference", type=click.IntRange(min=1))
@click.option("--reason", required=True)
@json_option
def accept(difference: int, reason: str, as_json: bool) -> None:
    """Staff only. Stop reporting a difference, unless its figures change."""
    show_row(
        Client().post(f"ledger-differences/{difference}/accept/", {"reason": reason}), DIFFERENCE, as_json
    )


COMMANDS = (import_sacct, accounts, assign, check, checks, differences, accept)
