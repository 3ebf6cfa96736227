"""The checks across rows, and the roles that a plain list of nodes leaves unsaid."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from federation.provisioning.inventory import Host, Inventory, InventoryError, Role, Switch
from federation.provisioning.reading.draft import Draft, Entry
from federation.provisioning.reading.hosts import MOST_HOSTS, hosts_of
from federation.provisioning.reading.switches import switch_of, switch_problems

MOST_PROBLEMS = 20
Listed = Sequence[tuple[Entry, Host]]


def _refuse(problems: Sequence[str]) -> None:
    if problems:
        more = [f"And {len(problems) - MOST_PROBLEMS} more."] * (len(problems) > MOST_PROBLEMS)
        raise InventoryError("\n".join([*problems[:MOST_PROBLEMS], *more]))


def _duplicates(hosts: Listed) -> Iterator[str]:
    first: dict[tuple[str, str], tuple[Entry, Host]] = {}
    for entry, host in hosts:
        own = {
            "name": host.name,
            "address": f"{host.address or host.name} {host.ssh_port}",
            "fabric_address": host.fabric_address.partition("/")[0],
            "bmc": host.bmc.rstrip("/"),
            "mac": host.mac,
            "cloud_id": host.cloud_id,
        }
        for name, value in own.items():
            earlier, other = first.setdefault((name, value.lower()), (entry, host))
            if value and other is not host:
                there = earlier.where.lower()
                if name == "name":
                    yield f"{entry.where}: {host.name} is a duplicate of the host on {there}. Keep one."
                else:
                    yield f"{entry.place_of(name)}: {host.name} has the {name} of {other.name}, on {there}."
                break


def _role_problems(hosts: Listed, inventory: Inventory) -> Iterator[str]:
    for role in (Role.CONTROLLER, Role.STORAGE):
        holders = [(entry, host) for entry, host in hosts if role in host.roles]
        for entry, host in holders[1:]:
            yield f"{entry.where}: {host.name} has the role {role}, as {holders[0][1].name} does. Keep one."
    for entry, host in hosts:
        if host.cloud and not (inventory.cloud.start and inventory.cloud.stop):
            advice = "Give `cloud` with `start` and `stop`, in a YAML inventory"
            yield f"{entry.where}: nothing says how to start and stop the cloud host {host.name}. {advice}."
        if Role.STORAGE in host.roles and any(mount.path == inventory.shared for mount in inventory.mounts):
            yield f"{entry.where}: {host.name} would serve {inventory.shared}, a mount too. Keep one."
    if not inventory.having(Role.COMPUTE):
        yield "No host has the role compute. Give it to at least one."
    if all(host.cloud for host in inventory.hosts):
        yield "Every host is a cloud host. Add one that stays on, as the controller."


def _given(inventory: Inventory, chosen: Host, role: Role) -> Inventory:
    hosts = [replace(host, roles=host.roles | {role}) if host is chosen else host for host in inventory.hosts]
    return replace(inventory, hosts=tuple(hosts))


def assemble(draft: Draft) -> Inventory:
    hosts: list[tuple[Entry, Host]] = []
    switches: list[tuple[Entry, Switch]] = []
    problems = []
    for entry in draft.hosts:
        try:
            hosts += [(entry, host) for host in hosts_of(entry)]
        except InventoryError as error:
            problems.append(str(error))
        if len(hosts) > MOST_HOSTS:
            raise InventoryError(
                f"{entry.where}: that makes more than {MOST_HOSTS:,} hosts. Split the cluster."
            )
    for entry in draft.switches:
        try:
            switches.append((entry, switch_of(entry)))
        except InventoryError as error:
            problems.append(str(error))
    _refuse([*problems, *_duplicates(hosts), *switch_problems(hosts, switches)])
    if not hosts:
        raise InventoryError("The file lists no hosts.")
    inventory = Inventory(
        **draft.settings,
        hosts=tuple(host for _, host in hosts),
        switches=tuple(switch for _, switch in switches),
        notes=draft.notes,
    )
    _refuse(list(_role_problems(hosts, inventory)))
    if not inventory.having(Role.CONTROLLER):
        inventory = _given(
            inventory, next(host for host in inventory.hosts if not host.cloud), Role.CONTROLLER
        )
    mounted = any(mount.path == inventory.shared for mount in inventory.mounts)
    if len(hosts) > 1 and not mounted and not inventory.having(Role.STORAGE):
        inventory = _given(inventory, inventory.controller, Role.STORAGE)
    return inventory
