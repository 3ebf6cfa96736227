"""The hosts that a deployment has touched, so that the next run knows which its inventory has lost.

It is a file beside the secrets, because nothing in the database may choose where root logs in.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from federation.provisioning.choices import DeployError
from federation.provisioning.inventory import Host, Inventory, Role
from federation.provisioning.keys import write

FILE = "hosts.json"
KEPT = ("name", "address", "ssh_port", "host_key", "cloud")
HELD = {Role.CONTROLLER: "the cluster's jobs and accounting", Role.STORAGE: "the shared files"}


def folder_of(secrets_dir: Path, cluster: str) -> Path:
    return secrets_dir / "deployments" / cluster


def hosts_of(inventory: Inventory) -> tuple[Host, ...]:
    """A cluster of one host has its shared files without serving them. That is storage too."""
    if len(inventory.hosts) > 1 or any(mount.path == inventory.shared for mount in inventory.mounts):
        return inventory.hosts
    return tuple(replace(host, roles=host.roles | {Role.STORAGE}) for host in inventory.hosts)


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


def _holders(before: Sequence[Host]) -> list[tuple[str, Role, str]]:
    """Each with its role, and with what only it has."""
    return [(host.name, role, held) for role, held in HELD.items() for host in before if role in host.roles]


def check_succession(before: Sequence[Host], inventory: Inventory) -> None:
    """Nothing here carries a controller's state, or a file server's files, to another host."""
    for was, role, held in _holders(before):
        if not any(host.name == was and role in host.roles for host in hosts_of(inventory)):
            raise DeployError(
                f"{was} holds {held}, and this inventory doesn't give it the role {role}. Give it back. "
                f"Or move that data yourself, and then take the role out of {FILE}."
            )


def check_wiping(before: Sequence[Host], names: Collection[str]) -> None:
    """A plain list of nodes gives these roles without a word, so a range can take in their host unawares."""
    for was, role, held in _holders(before):
        if was in names:
            raise DeployError(
                f"{was} holds {held}, which --reinstall would wipe. Leave it out. "
                f"Or save that data yourself, and then take the role {role} out of {FILE}."
            )


def no_longer_computing(before: Iterable[Host], inventory: Inventory) -> list[str]:
    now = {host.name for host in inventory.having(Role.COMPUTE)}
    return [host.name for host in before if Role.COMPUTE in host.roles and host.name not in now]
