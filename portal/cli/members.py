"""`moorage cluster join`, which runs beside the site workers' secrets, as adopting does."""

import json
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TextIO

import click

from federation.members.access import MemberAccess
from federation.members.client import MemberClient
from federation.provisioning.keys import hand_over, write
from federation.slurm.errors import SlurmError
from portal.cli.client import Client, given, segment
from portal.cli.joining import secrets_option
from portal.cli.output import json_option, print_notes, show_row

ASKING_SECONDS = 30


def _offer(access: MemberAccess, region: str | None) -> dict[str, Any]:
    query = {name: value for name, value in {"project": access.project, "region": region}.items() if value}
    try:
        offer = MemberClient(access, ASKING_SECONDS).call("GET", "offer/", query=query)
        return {"project": str(offer["project"]), "reaches": [offer["identity"], *offer["reaches"]]}
    except SlurmError as error:
        raise click.ClickException(f"Its offer can't be read. {error}") from None
    except (KeyError, TypeError):
        raise click.ClickException(f"{access.url} did not answer as Moorage does.") from None


def _once_it_answers(client: Client, name: str, seconds: int) -> dict[str, Any]:
    deadline = time.monotonic() + seconds
    while (row := client.get(f"clusters/{segment(name)}/"))["state"] != "online" and seconds:
        if time.monotonic() > deadline:
            why = row["last_error"] or "No site worker has looked at it. Is `moorage serve sites` running?"
            raise click.ClickException(f"{name} has joined, but is not online after {seconds} s. {why}")
        time.sleep(0.5)
    if row["loop"]:
        raise click.ClickException(f"{row['loop']} It is cordoned. Drain it and remove it.")
    return row


@click.command()
@click.argument("name")
@click.argument("url")
@click.option("--token-file", required=True, type=click.File(), help="Has a token from there. - is stdin.")
@click.option("--project", default="", help="Its project there. By default, the token's only one.")
@click.option("--open-to", required=True, help="The tenants whose work may go there, with commas; or '*'.")
@click.option("--region", help="Use only its clusters in this region, and count it as being there.")
@click.option("--description")
@click.option("--standby", is_flag=True, help="Work from a lost cluster comes here first.")
@click.option("--ca-file", type=click.Path(exists=True, dir_okay=False, resolve_path=True), help="To trust.")
@click.option("--timeout", default=120, show_default=True, help="Seconds to wait for its site worker, or 0.")
@secrets_option
@json_option
def join(
    name: str,
    url: str,
    token_file: TextIO,
    project: str,
    ca_file: str | None,
    timeout: int,
    secrets_dir: Path,
    as_json: bool,
    **settings: Any,
) -> None:
    """Take in another Moorage as one member, with the capacity of a contract there (staff)."""
    try:
        access = MemberAccess(
            url=url, token=token_file.read().strip(), project=project, ca_file=ca_file or ""
        )
    except ValueError as error:
        raise click.ClickException(f"The access file of {name} would be wrong: {error}.") from None
    client, path = Client(), secrets_dir / f"{segment(name)}.json"
    if path.exists():
        raise click.ClickException(f"{path} is there already. Delete it, or choose another name.")
    offer = _offer(access, settings["region"])
    client.post("clusters/", {"name": name, "reaches": offer["reaches"], **given(settings)})
    values = asdict(replace(access, project=offer["project"]))
    write(path, json.dumps({key: value for key, value in values.items() if value}, indent=2).encode() + b"\n")
    hand_over(path, secrets_dir)
    row = _once_it_answers(client, name, timeout)
    if row["state"] == "online" and not row["gpus"]:
        print_notes([f"{name} offers no GPUs. Check its contract there, and --region."])
    show_row(row, ("name", "state", "membership", "open_to", "gpus"), as_json)
