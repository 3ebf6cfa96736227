from pathlib import Path
from typing import BinaryIO

import click

from federation.slurm import authorized_keys
from portal.cli.client import Client, given
from portal.cli.output import json_option, print_json, print_notes, print_table, show_row, show_rows

KEY_FIELDS = ("id", "name", "type", "fingerprint", "user", "created_at")


@click.group("ssh-key")
def ssh_key() -> None:
    """Public keys, with which you log in to clusters."""


@ssh_key.command()
@click.argument("file", type=click.File("rb"))
@click.option("--name", help="Which computer has it. By default, the key's comment.")
@json_option
def add(file: BinaryIO, name: str | None, as_json: bool) -> None:
    """Add the public key in FILE, such as ~/.ssh/id_ed25519.pub, or - for standard input."""
    data = file.read(100_000)
    text = data.decode("utf-16" if data.startswith(b"\xff\xfe") else "utf-8", errors="replace")
    if "PRIVATE KEY-" in text or "PuTTY-User-Key-File" in text:
        raise click.ClickException(
            "That is a private key, so it was not sent. Give the file that ends in .pub."
        )
    show_row(Client().post("ssh-keys/", given({"key": text, "name": name})), KEY_FIELDS, as_json)


@ssh_key.command("list")
@click.option("--user", help="Staff only.")
@json_option
def list_keys(as_json: bool, user: str | None) -> None:
    """Yours, in your token's tenant. Staff see everyone's."""
    show_rows(Client().all("ssh-keys/", user=user), KEY_FIELDS, as_json)


@ssh_key.command()
@click.argument("number", type=int)
@json_option
def remove(number: int, as_json: bool) -> None:
    """Sessions that are open stay open."""
    Client().call("DELETE", f"ssh-keys/{number}/")
    if as_json:
        print_json({"id": number, "removed": True})


@ssh_key.command()
@json_option
def account(as_json: bool) -> None:
    """Your Unix account, and how it stands on each cluster."""
    row = Client().get("unix-account/")
    show_row(row, ("name", "uid"), as_json)
    if not as_json:
        print_table(row["clusters"], ("cluster", "takes_keys", "host", "problem"))


@click.group("login-node")
def login_node() -> None:
    """Set a cluster's login nodes up to fetch people's keys. Staff only."""


@login_node.command()
def script() -> None:
    """Print the program for sshd's AuthorizedKeysCommand."""
    click.echo(Path(authorized_keys.__file__).read_text(), nl=False)


@login_node.command()
@click.argument("cluster")
@click.option("--host", default="", help="What members give to ssh. The portal shows it to them.")
@json_option
def create(cluster: str, host: str, as_json: bool) -> None:
    """Print the program's settings, with a new credential for CLUSTER. It can't be shown again."""
    row = Client().post("login-credentials/", {"cluster": cluster, "host": host})
    print_notes([] if as_json else [f"This is credential {row['id']}. Let only sshd's command user read it."])
    print_json(row if as_json else {"url": row["url"], "credential": row["credential"]})


@login_node.command("list")
@click.option("--cluster")
@json_option
def list_credentials(cluster: str | None, as_json: bool) -> None:
    """The credentials that work."""
    rows = Client().all("login-credentials/", cluster=cluster)
    show_rows(rows, ("id", "cluster", "host", "hint", "created_at", "last_used_at"), as_json)


@login_node.command()
@click.argument("number", type=int)
@json_option
def revoke(number: int, as_json: bool) -> None:
    """Login nodes that use it get no more keys."""
    Client().call("DELETE", f"login-credentials/{number}/")
    if as_json:
        print_json({"id": number, "revoked": True})
