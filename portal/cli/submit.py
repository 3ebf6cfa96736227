import os
from typing import Any

import click

from portal.cli.client import Client, given, new_key
from portal.cli.output import json_option, print_json, print_table
from portal.cli.workloads import VERDICT_FIELDS, follow_to_the_end, print_workload


def _read_script(path: str) -> str:
    try:
        with click.open_file(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise click.ClickException(f"{path}: {error.strerror}. To run a command, use --command.") from None
    if data.isascii() and b"\0" not in data:
        return data.decode()  # as nearly all are, without the time that loading the reader takes

    from scheduling.sbatch import ScriptError, decode_script

    try:
        return decode_script(data)
    except ScriptError as error:
        raise click.ClickException(f"{path}: {error}") from None


def read_environment(pairs: tuple[str, ...]) -> dict[str, str]:
    environment = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals and name not in os.environ:
            raise click.ClickException(f"--env {name}: it isn't set here. Write {name}=VALUE.")
        environment[name] = value if equals else os.environ[name]
    return environment


@click.command()
@click.argument("script", required=False)
@click.option("--project", required=True)
@click.option("--command", help="A line for bash, instead of a script. On several nodes, each runs it.")
@click.option(
    "--tier", type=click.Choice(["guaranteed", "flexible", "reclaimable"]), help="By default, flexible."
)
@click.option("--gpus", type=int, help="In total. 0 makes it a CPU-only job.")
@click.option("--gpu-model")
@click.option("--gpu-memory", type=int, metavar="GB", help="On each GPU, at least.")
@click.option("--gpu-vendor", help="nvidia or amd.")
@click.option("--precision", help="One that the GPUs must have, such as fp64, bf16 or fp8.")
@click.option("--kind", help="training, evaluation, sweep, notebook or service.")
@click.option("--cluster")
@click.option("--region", help="Where it has to run.")
@click.option("--volume", "volumes", multiple=True, help="One that it needs mounted.")
@click.option("--reservation", help="The id of one of the project's.")
@click.option("--deadline", help="When it should have ended: an ISO 8601 time, or such as now+6hours.")
@click.option(
    "--failover", help="Where it may start again if its cluster is lost: anywhere, standby or never."
)
@click.option("--cross-vendor", is_flag=True, help="It may restart on another vendor's GPUs.")
@click.option(
    "--movable",
    type=click.Choice(["handoff", "checkpoint", "live"]),
    help="It may be moved while it runs: its program uses the handoff helper, saves on a signal, "
    "or is taken live, as it is.",
)
@click.option("--nodes", type=int)
@click.option("--cpus", type=int, help="For each task.")
@click.option("--memory", help="For each node, such as 64G.")
@click.option("--time", help="Minutes, H:MM:SS or D-HH.")
@click.option("--array", help="Such as 0-9%2.")
@click.option("--dependency", help="Such as afterok:ID, with a workload's id.")
@click.option("--name")
@click.option("--directory", help="The working directory on the cluster.")
@click.option("--container-image")
@click.option("--container-mounts")
@click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="Without a value, it takes yours.")
@click.option("--notify", is_flag=True, help="Send an email when it ends.")
@click.option("--idempotency-key", help="Sent again with the same key, it makes no second workload.")
@click.option("--dry-run", is_flag=True, help="Show how it is read and where it would go. Queue nothing.")
@click.option("--follow", is_flag=True, help="Print its output until it ends, and fail if it does.")
@json_option
def submit(
    script: str | None,
    env: tuple[str, ...],
    idempotency_key: str | None,
    dry_run: bool,
    follow: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Submit an sbatch script (- for standard input), or a --command. Options win over its header."""
    if (script is None) == (options["command"] is None):
        raise click.UsageError("Give either a SCRIPT or --command.")
    body = given(options)
    body["environment"] = read_environment(env)
    if script is not None:
        body |= {
            "script": _read_script(script),
            "default_name": "" if script == "-" else os.path.basename(script),
        }
    client = Client()
    if dry_run:
        workload = client.post("workloads/dry-run/", body)
    else:
        workload = client.post("workloads/", body, key=idempotency_key or new_key())

    if follow and not dry_run:
        workload = follow_to_the_end(client, workload, as_json)
    if as_json:
        print_json(workload)
    elif dry_run or not follow:
        print_workload(workload)
        if workload.get("verdicts"):
            click.echo()
            print_table(workload["verdicts"], VERDICT_FIELDS)
