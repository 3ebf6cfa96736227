"""The hosts that a deployment has touched, so that the next run knows which its inventory has lost.

It is a file beside the secrets, because nothing in the database may choose where root logs in.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from federation.provisioning.choices import DeployError
from federation.provisioning.inventory import Host, Inventory, Role
from federation.provisioning.keys import write

FILE = "hosts.json"
KEPT = ("name", "address", "ssh_port", "host_key", "cloud")


def remember(folder: Path, hosts: Iterable[Host]) -> None:
    rows = [{name: getattr(host, name) for name in KEPT} | {"roles": sorted(host.roles)} for host in hosts]
    write(folder / FILE, json.dumps(rows, indent=2).encode())


def recall(folder: Path) -> list[Host]:
    try:
        rows = json.loads((folder / FILE).read_bytes())
        return [Host(**row | {"roles": frozenset(map(Role, row["roles"]))}) for row in rows]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise DeployError(f"{folder / FILE} can't be read: {error}") from None


def check_succession(before: Iterable[Host], inventory: Inventory) -> None:
    """Nothing here carries a controller's state, or a file server's files, to another host."""
    for role, held in (
        (Role.CONTROLLER, "the cluster's jobs and accounting"),
        (Role.STORAGE, "the shared files"),
    ):
        # A cluster of one host has its files without serving them.
        now = {host.name for host in inventory.hosts if role in host.roles or len(inventory.hosts) == 1}
        if was := next((host.name for host in before if role in host.roles and host.name not in now), None):
            raise DeployError(
                f"{was} holds {held}, and this inventory doesn't give it the role {role}. Give it back. "
                f"Or move that data yourself, and then take the role out of {FILE}."
            )


def no_longer_computing(before: Iterable[Host], inventory: Inventory) -> list[str]:
    now = {host.name for host in inventory.having(Role.COMPUTE)}
    return [host.name for host in before if Role.COMPUTE in host.roles and host.name not in now]
