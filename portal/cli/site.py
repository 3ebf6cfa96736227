"""The operator's commands: the site file, clusters and change requests."""

import time
from typing import BinaryIO

import click

from portal.cli.client import Client, given, segment
from portal.cli.lazy import LazyGroup
from portal.cli.output import json_option, plain, print_json, print_notes, show_row, show_rows
from portal.cli.plans import fresh_plan, print_plan

APPLY_SECONDS = 3600  # it may put years of imported jobs in the ledger
LOOK_SECONDS = 60
REQUEST_FIELDS = ("id", "kind", "cluster", "state", "requester", "reason", "approver", "rule", "result")
ELSEWHERE = {
    "adopt": "portal.cli.adopting",
    "deploy": "portal.cli.deploying",
    "install": "portal.cli.installing",
    "join": "portal.cli.members",
    "render": "portal.cli.rendering",
}


def _wait_for(client: Client, request_ids: list[int], seconds: int) -> None:
    deadline = time.monotonic() + seconds
    for request_id in request_ids:
        while (row := client.get(f"requests/{request_id}/"))["state"] != "applied":
            if row["state"] in ("failed", "rejected") or time.monotonic() > deadline:
                state = client.get(f"clusters/{row['cluster']}/")["state"]
                raise click.ClickException(
                    f"The file was applied, but {row['cluster']} ({state}) doesn't agree yet: "
                    f"request {request_id} is {row['state']}. {row['result']}".strip()
                )
            time.sleep(0.2)


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Check the file and show the changes, but keep none.")
@click.option("--wait", is_flag=True, help="Return once the clusters agree.")
@click.option("--timeout", default=300, show_default=True, help="The most seconds to --wait.")
@json_option
def apply(file: BinaryIO, dry_run: bool, wait: bool, timeout: int, as_json: bool) -> None:
    """Create or update what a site file names (staff)."""
    client = Client(timeout=APPLY_SECONDS)
    applied = client.post("site/", file.read(), dry_run=dry_run, reconcile=wait)
    _wait_for(client, applied["requests"], timeout)
    if as_json:
        print_json(applied)
        return
    print_notes(applied["notes"])
    click.echo("\n".join(map(plain, applied["changes"])) or "Nothing differs.")
    if dry_run and applied["changes"]:
        click.echo("This was a dry run: nothing was changed.")


@click.group(cls=LazyGroup, modules=ELSEWHERE)
def cluster() -> None:
    """The fleet's clusters."""


@cluster.command("list")
@json_option
def list_clusters(as_json: bool) -> None:
    """Each cluster's state and GPUs."""
    rows = Client().all("clusters/")
    for row in () if as_json else rows:
        row["models"] = ", ".join(f"{count} {model}" for model, count in row["gpu_models"].items())
        print_notes(f"{row['name']}'s slurm.conf lacks {line}" for line in row.get("missing_settings", ()))
        print_notes(filter(None, [row.get("loop")]))
    show_rows(rows, ("name", "state", "membership", "region", "gpus", "gpus_busy", "models"), as_json)


@cluster.command("set")
@click.argument("name")
@click.option(
    "--queue-threshold",
    type=click.IntRange(min=0),
    help="With more jobs than this waiting for it, movable work may leave to make room.",
)
@click.option(
    "--most-nodes-out",
    type=click.IntRange(min=0),
    help="How many nodes health rules may have out of service at once.",
)
@click.option("--open-to", help="For another Moorage: the tenants whose work may go there, or '*'.")
@json_option
def set_cluster(name: str, as_json: bool, **options: object) -> None:
    """Change when work moves away from it, or how many nodes may be out (staff)."""
    if not (body := given(options)):
        raise click.UsageError(
            "Give --queue-threshold or --most-nodes-out, or --open-to for another Moorage."
        )
    show_row(Client().call("PATCH", f"clusters/{segment(name)}/", body), ("name", *options), as_json)


@cluster.command()
@click.argument("name")
@click.option("--timeout", default=LOOK_SECONDS, show_default=True, help="Seconds to wait for a new look.")
@json_option
def plan(name: str, timeout: int, as_json: bool) -> None:
    """What an observed cluster lacks, and what Moorage would change on it (staff)."""
    found = fresh_plan(Client(), name, timeout)
    if as_json:
        print_json(found)
    else:
        print_plan(name, found)


@cluster.command()
@click.argument("name")
@click.option("--reason", required=True, help="For the audit log.")
@click.option("--force", is_flag=True, help="Even though its plan says that something is needed.")
@json_option
def manage(name: str, reason: str, force: bool, as_json: bool) -> None:
    """End observation: write Moorage's policy to it, and send it work (staff)."""
    client = Client()
    if not force:
        fresh_plan(client, name, LOOK_SECONDS)
    row = client.post(f"clusters/{segment(name)}/manage/", {"reason": reason, "force": force})
    show_row(row, ("name", "state", "membership"), as_json)


def _membership_command(verb: str, summary: str) -> click.Command:
    @cluster.command(verb, help=summary)
    @click.argument("name")
    @click.option("--reason", required=True, help="For the audit log.")
    @json_option
    def command(name: str, as_json: bool, **body: object) -> None:
        row = Client().post(f"clusters/{segment(name)}/{verb}/", body)
        show_row(row, ("name", "state", "membership"), as_json)

    return command


_membership_command("cordon", "Send it nothing new (staff).")
_membership_command("drain", "Refuse plain sbatch too, and send waiting work elsewhere (staff).")
_membership_command("reopen", "End a cordon or a drain (staff).")
_membership_command(
    "remove", "Take Moorage's policy off a drained cluster, and forget it; or forget an observed one (staff)."
).params.append(
    click.Option(["--force"], is_flag=True, help="For a lost cluster: fail its work, and forget it at once.")
)


@click.group()
def request() -> None:
    """Change requests (staff)."""


@request.command("list")
@click.option("--state", help="Such as pending or failed.")
@click.option("--kind", help="policy, submit, stop, requeue or recall.")
@json_option
def list_requests(state: str | None, kind: str | None, as_json: bool) -> None:
    """Newest first."""
    show_rows(Client().all("requests/", state=state, kind=kind), REQUEST_FIELDS[:6], as_json)


@request.command()
@click.argument("number", type=int)
@json_option
def show(number: int, as_json: bool) -> None:
    """A request, and what it changes."""
    row = Client().get(f"requests/{number}/")
    show_row(row, REQUEST_FIELDS, as_json)
    for change in () if as_json else row["changes"]:
        click.echo(f"- {plain(change)}")


@request.command()
@click.argument("number", type=int)
@json_option
def approve(number: int, as_json: bool) -> None:
    """Let the site worker apply it."""
    show_row(Client().post(f"requests/{number}/approve/"), REQUEST_FIELDS, as_json)


@request.command()
@click.argument("number", type=int)
@click.option("--reason", required=True)
@json_option
def reject(number: int, reason: str, as_json: bool) -> None:
    """Turn it down."""
    show_row(Client().post(f"requests/{number}/reject/", {"reason": reason}), REQUEST_FIELDS, as_json)
