import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import click

from portal.cli.client import Client, given, segment
from portal.cli.output import json_option, plain, print_json, print_table, show_row, show_rows

LOAN = ("id", "state", "project", "namespace", "cluster", "node", "gpus", "gpu_model", "tier", "due_at")
POLL_SECONDS = 1
MARK = "# Written by `moorage kubernetes config`, which may replace it.\n"

wait_option = click.option("--wait", is_flag=True, help="Until it has happened.")


def _write_private(path: Path, text: str) -> None:
    """Whole or not at all, and never readable by others, whatever was there before."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_text(text)
            os.replace(draft, path)
    except OSError as error:
        raise click.ClickException(f"{path} can't be written: {error.strerror}.") from None


def _after(client: Client, loan: dict[str, Any], passing: str) -> dict[str, Any]:
    said = ""
    while loan["state"] == passing:
        if loan["reason"] not in ("", said):
            click.echo(f"{loan['id']}: {plain(said := loan['reason'])}", err=True)
        time.sleep(POLL_SECONDS)
        loan = client.get(f"loans/{loan['id']}/")
    return loan


@click.group()
def kubernetes() -> None:
    """Whole nodes that Slurm lends to Kubernetes."""


@kubernetes.command()
@click.option("--project", required=True)
@click.option("--nodes", "count", type=int, help="How many. By default, one.")
@click.option("--gpu-model", help="`none` asks for nodes without GPUs.")
@click.option("--cluster")
@click.option("--node", help="This one, and no other.")
@click.option("--tier", help="guaranteed, flexible or reclaimable.")
@click.option("--time", help="As sbatch's --time, such as 8:00:00. By default, the tier's.")
@click.option("--reservation")
@click.option("--name")
@wait_option
@json_option
def borrow(wait: bool, as_json: bool, **options: Any) -> None:
    """Borrow nodes for a project's pods. Each is billed as a workload until it is returned."""
    client = Client()
    loans = client.post("loans/", given(options))["results"]
    loans = [_after(client, loan, "waiting") for loan in loans] if wait else loans
    show_rows(loans, LOAN, as_json)
    if wait and (missed := [loan for loan in loans if loan["state"] != "lent"]):
        raise click.ClickException(
            f"Loan {missed[0]['id']} is {missed[0]['state']}. {plain(missed[0]['reason'])}"
        )


@kubernetes.command("loans")
@click.option("--project")
@click.option("--cluster")
@json_option
def list_loans(as_json: bool, **query: Any) -> None:
    """The latest first."""
    show_rows(Client().all("loans/", **query), (*LOAN, "reason"), as_json)


@kubernetes.command("return")
@click.argument("loan_id", metavar="ID")
@wait_option
@json_option
def give_back(loan_id: str, wait: bool, as_json: bool) -> None:
    """End a loan: its node is cordoned, emptied of pods and released. Staff can end anyone's."""
    client = Client()
    loan = client.post(f"loans/{segment(loan_id)}/return/")
    show_row(_after(client, loan, "returning") if wait else loan, LOAN, as_json)


@kubernetes.command()
@click.option("--cluster", help="Needed if several have an overlay.")
@click.option("--hours", type=int, help="How long it lasts. By default, 12.")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="By default, it is printed."
)
@json_option
def config(output: Path | None, as_json: bool, **options: Any) -> None:
    """A kubeconfig for your projects' namespaces."""
    if output and output.exists() and not output.read_bytes().startswith(MARK.encode()):
        raise click.ClickException(f"{output} is not a kubeconfig that Moorage wrote. Name another file.")
    issued = Client().post("kubeconfigs/", given(options))
    if output:
        _write_private(output, MARK + issued.pop("kubeconfig"))
    if as_json:
        print_json(issued)
    elif output:
        click.echo(
            f"It lasts until {issued['expires_at']}. Use it with: export KUBECONFIG={output.resolve()}"
        )
    else:
        click.echo(issued["kubeconfig"], nl=False)


@kubernetes.command()
@json_option
def status(as_json: bool) -> None:
    """The clusters that have an overlay."""
    rows = Client().get("overlays/")
    if as_json:
        print_json(rows)
        return
    shown = [
        row | {"nodes": len(row["nodes"]), "problem": row["problem"] or " ".join(row["remarks"])}
        for row in rows
    ]
    print_table(shown, ("cluster", "working", "version", "nodes", "server", "problem"))


@kubernetes.command()
@click.argument("folder", type=click.Path(file_okay=False, exists=True, path_type=Path))
@click.option("--kubeconfig", required=True, type=click.Path(path_type=Path), help="An administrator's.")
@click.option("--server", default="", help="The API server's https:// address for nodes, if another.")
def guard(folder: Path, kubeconfig: Path, server: str) -> None:
    """Write what each node needs into FOLDER: moorage-guard, and its guard.json (operators).

    It talks only to Kubernetes, where it makes the guard's account.
    """
    from federation.kubernetes import guard as program
    from federation.kubernetes.client import Kubernetes
    from federation.kubernetes.errors import KubernetesError
    from federation.kubernetes.kubeconfig import read_kubeconfig
    from federation.kubernetes.setup import guard_settings, read_version

    if server and not server.startswith("https://"):
        raise click.ClickException("Write --server as https://HOST:PORT.")
    try:
        with Kubernetes(read_kubeconfig(kubeconfig)) as kube:
            read_version(kube)
            settings = guard_settings(kube, server.rstrip("/"))
    except KubernetesError as error:
        raise click.ClickException(str(error)) from None
    _write_private(folder / "guard.json", json.dumps(settings, indent=2) + "\n")
    _write_private(folder / "moorage-guard", Path(program.__file__).read_text())
    (folder / "moorage-guard").chmod(0o755)
    click.echo(f"On each node, install {folder / 'guard.json'} as {program.SETTINGS}, for root alone,")
    click.echo(f"and {folder / 'moorage-guard'} as Slurm's Prolog and Epilog.")
