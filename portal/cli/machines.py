"""The commands of `moorage hardware` for machines."""

import time
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, BinaryIO

import click

from portal.cli.client import Client, given
from portal.cli.options import with_options
from portal.cli.output import (
    json_option,
    plain,
    print_fields,
    print_json,
    print_notes,
    print_table,
    show_row,
    show_rows,
)

MOST_UPLOAD_BYTES = 5_000_001
WAIT_SECONDS = 900
STAGES = ("discovered", "provisioning", "in-service", "maintenance", "repair", "retired")
READINGS = ("watts", "celsius", "value", "utilisation", "memory_used_mb", "ecc_uncorrected", "xid")
LISTED = ("name", "cluster", "lifecycle", "site", "rack", "position", "power", "health", "watts", "celsius")
GPU = ("index", "model", "utilisation", "memory_used_mb", "watts", "celsius", "ecc_uncorrected", "xid")
NUMBERS = ("position", "idle_watts", "most_watts", "budget_watts")


a_node = with_options(
    click.argument("node"),
    click.option("--cluster", help="Where several have a node of that name."),
    json_option,
)
settings = with_options(
    click.option("--site", help="Where several have a rack of that name."),
    click.option("--rack", help="Empty takes it out of its rack."),
    click.option("--position", metavar="UNIT|none", help="Its lowest unit."),
    click.option("--height", type=int, help="In units."),
    click.option("--idle-watts", metavar="WATTS|none"),
    click.option("--most-watts", metavar="WATTS|none", help="At full load."),
    click.option("--bmc-url", help="https://HOST or ipmi://HOST, with no login in it."),
    click.option("--bmc-secret", help="The name of the site worker's file with its login."),
    click.option("--bmc-fingerprint", help="The SHA-256 of its certificate, to pin it."),
    click.option("--metrics-url", help="Such as http://NODE:9400/metrics."),
)
a_command = with_options(
    click.option("--reason", required=True, help="For its history."),
    click.option("--yes", is_flag=True, help="Don't ask. Confirming a command approves it."),
    click.option("--wait", is_flag=True, help="Return once it is done, and fail if it fails."),
)


def body_of(options: Mapping[str, object]) -> dict[str, object]:
    return {k: None if k in NUMBERS and str(v).lower() == "none" else v for k, v in given(options).items()}


def _for_people(row: Mapping[str, Any]) -> dict[str, Any]:
    shown = {name: "; ".join(map(str, v)) if isinstance(v, list) else v for name, v in row.items()}
    unknown = {name: "unknown" for name in READINGS if name in row and row[name] is None}
    return shown | unknown | {"readings": "emulated" if row.get("emulated") else None}


def _path(client: Client, node: str, cluster: str | None) -> str:
    found = client.all("machines/", name=node, cluster=cluster) if node.strip() else []
    if not found:
        raise click.ClickException(f"There is no machine {node!r}. See `moorage hardware list`.")
    if len(found) > 1:
        clusters = ", ".join(row["cluster"] for row in found)
        raise click.ClickException(f"{node} is on {clusters}. Choose one with --cluster.")
    return f"machines/{found[0]['id']}/"


def _show(row: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(row)
        return
    gpus, sensors, inventory = (row.pop(name) for name in ("gpus", "sensors", "inventory"))
    firmware = {f"firmware of {plain(part)}": v for part, v in inventory.pop("firmware", {}).items()}
    fields = _for_people(row | inventory | firmware)
    print_fields(
        {k: v for k, v in fields.items() if k not in ("id", "emulated", "gpus") and v not in (None, "")}
    )
    for rows, columns in (
        (gpus, (*GPU, "workloads", "readings")),
        (sensors, ("name", "value", "unit", "health")),
    ):
        if rows:
            click.echo()
            print_table(map(_for_people, rows), columns)


@click.command("list")
@click.option("--cluster")
@click.option("--site")
@click.option("--rack")
@click.option("--lifecycle", type=click.Choice(STAGES))
@json_option
def list_machines(as_json: bool, lifecycle: str | None, **filters: object) -> None:
    """Every machine, with its health, power and temperature."""
    rows = Client().all("machines/", lifecycle=lifecycle and lifecycle.replace("-", "_"), **filters)
    show_rows(rows if as_json else list(map(_for_people, rows)), (*LISTED, "readings"), as_json)


@click.command()
@a_node
def show(node: str, cluster: str | None, as_json: bool) -> None:
    """A machine's settings, readings, inventory and GPUs."""
    client = Client()
    _show(client.get(_path(client, node, cluster)), as_json)


@click.command()
@a_node
def history(node: str, cluster: str | None, as_json: bool) -> None:
    """A machine's stages, commands, incidents and BMC log, newest first."""
    client = Client()
    rows = client.all(f"{_path(client, node, cluster)}events/")
    show_rows(rows, ("at", "kind", "severity", "actor", "text"), as_json)


@click.command()
@click.argument("name", metavar="NODE")
@click.option("--cluster", required=True)
@settings
@json_option
def add(as_json: bool, **options: object) -> None:
    """Enter a machine whose node Slurm doesn't have yet."""
    _show(Client().post("machines/", body_of(options)), as_json)


@click.command("set")
@a_node
@settings
def set_machine(node: str, cluster: str | None, as_json: bool, **options: object) -> None:
    """Say where a machine stands, and how it is reached."""
    if not (body := body_of(options)):
        raise click.UsageError("Give something to set, such as --rack or --bmc-url.")
    client = Client()
    _show(client.call("PATCH", _path(client, node, cluster), body), as_json)


@click.command()
@a_node
def remove(node: str, cluster: str | None, as_json: bool) -> None:
    """Forget a machine that was entered by mistake."""
    client = Client()
    client.call("DELETE", _path(client, node, cluster))
    show_row({"removed": node}, ["removed"], as_json)


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--cluster", help="For the rows that name none.")
@click.option("--dry-run", is_flag=True, help="Show what would change.")
@json_option
def import_machines(file: BinaryIO, as_json: bool, **options: object) -> None:
    """Take racks and BMC addresses from a CSV or Excel file: all of it, or none."""
    body = {"file": b64encode(file.read(MOST_UPLOAD_BYTES)).decode(), **given(options)}
    done = Client().post("machine-imports/", body)
    if as_json:
        print_json(done)
        return
    click.echo("\n".join(map(plain, done["changes"])) or "No changes")
    print_notes(
        [*done["notes"], *(["This was a dry run, and nothing was kept."] if options["dry_run"] else [])]
    )


@click.command()
@a_node
@click.argument("stage", type=click.Choice(STAGES))
@click.option("--reason", required=True, help="For its history.")
def lifecycle(node: str, cluster: str | None, as_json: bool, stage: str, reason: str) -> None:
    """Move a machine to another stage. Its node is drained unless it is in service or only discovered."""
    client, body = Client(), {"lifecycle": stage.replace("-", "_"), "reason": reason}
    show_row(client.post(f"{_path(client, node, cluster)}lifecycle/", body), ("name", "lifecycle"), as_json)


def _command(node: str, cluster: str | None, as_json: bool, yes: bool, wait: bool, **body: Any) -> None:
    client = Client()
    path = _path(client, node, cluster)
    if "force" in body and body["operation"] != "on" and (work := client.get(path)["work"]):
        warning = f"{node} has work, which this kills: {plain(', '.join(work))}."
        if not body["force"]:
            raise click.ClickException(f"{warning} Put it in maintenance and wait, or give --force.")
        click.echo(f"Warning: {warning}", err=True)
    if not yes:
        what = f"{body['operation'].replace('_', '-')} {body.get('argument', '')}".strip()
        click.confirm(f"Send {what!r} to the BMC of {node}?", abort=True, err=True)
        client.hang_up()  # the server has probably done so by now
    number, deadline = client.post(f"{path}command/", body)["request"], time.monotonic() + WAIT_SECONDS
    while (row := client.get(f"requests/{number}/"))["state"] != "applied" and wait:
        if row["state"] in ("failed", "rejected") or time.monotonic() > deadline:
            raise click.ClickException(f"Request {number} is {row['state']}. {plain(row['result'])}")
        time.sleep(0.5)
    show_row(row, ("id", "state", "result"), as_json)


@click.command()
@a_node
@click.argument("how", type=click.Choice(["on", "off", "shut-down", "reset", "cycle"]))
@click.option("--force", is_flag=True, help="Even if that kills the work on it.")
@a_command
def power(how: str, **options: Any) -> None:
    """Switch a machine's power."""
    _command(operation=how.replace("-", "_"), **options)


@click.command()
@a_node
@click.argument("watts", metavar="WATTS|none")
@a_command
def cap(watts: str, **options: Any) -> None:
    """Cap a machine's power, or lift its cap."""
    _command(operation="cap", argument="" if watts.lower() == "none" else watts, **options)


@click.command()
@a_node
@click.argument("device")
@a_command
def boot(device: str, **options: Any) -> None:
    """Have a machine's next boot be from pxe, disk, cd, usb, http or setup."""
    _command(operation="boot", argument=device, **options)


@click.command()
@a_node
@click.argument("image", metavar="URL|none")
@a_command
def media(image: str, **options: Any) -> None:
    """Put an image in a machine's virtual drive, or eject it."""
    ejects = image.lower() == "none"
    _command(operation="eject" if ejects else "insert", argument="" if ejects else image, **options)


COMMANDS = (
    *(list_machines, show, history, add, set_machine, remove, import_machines, lifecycle),
    *(power, cap, boot, media),
)
