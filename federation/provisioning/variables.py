"""An inventory as Ansible's groups and variables, and as the access file of the cluster that it becomes."""

import ipaddress
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from federation.provisioning import keys, live
from federation.provisioning.choices import OWN_IDS, Choices
from federation.provisioning.inventory import Host, Inventory, Role
from federation.provisioning.rendering import render

FEDERATION = Path(__file__).parents[1]
LIBEXEC = "/usr/local/libexec"
PARTITIONS_FILE = "/etc/slurm/moorage/partitions.conf"
RULES_FILE = "/etc/moorage/rules.json"
# Those from which the configuration differs. Each host takes the last that it has reached.
RELEASES = ((22, 5), (23, 2), (24, 5))


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Ansible would run whatever looks like Jinja in a variable."""
        return self.represent_scalar("!unsafe", text) if "{" in text else self.represent_str(text)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump(groups: Mapping[str, Any]) -> str:
    return yaml.dump(groups, Dumper=_Dumper, allow_unicode=True)


def is_ip(address: str) -> bool:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return True


def groups(
    inventory: Inventory,
    *,
    choices: Choices,
    folder: Path,
    serving_user: str,
    pins: Mapping[str, str],
    addresses: Mapping[str, str],
    removed: Sequence[Host] = (),
) -> dict[str, Any]:
    """No secret is in it. The roles read those from the folder."""
    cluster = {
        "name": inventory.cluster,
        "folder": str(folder),
        "controller": inventory.controller.name,
        "hosts": [
            {
                "name": host.name,
                "ip": addresses.get(host.name, ""),
                # Traffic that crosses the fabric comes from its address.
                "sources": [
                    ip for ip in (addresses.get(host.name), host.fabric_address.partition("/")[0]) if ip
                ],
                "listed": bool(host.address),  # the others are left to DNS
                "key": pins.get(host.name, ""),
                "port": host.ssh_port,
                "compute": Role.COMPUTE in host.roles,
            }
            for host in inventory.hosts
        ],
        "shared": inventory.shared,
        "work_root": inventory.work_root,
        "fabric": inventory.fabric,
        "fabric_interface": inventory.fabric_interface,
        "time_servers": list(inventory.time_servers),
        "users": _users(inventory, serving_user),
        "ids": dict(zip(("slurm", "moorage", "serving", "users"), OWN_IDS, strict=True)),
        "containers": inventory.containers,
        "live": inventory.live,
        "live_files": live_files(folder),
        "cgroups": inventory.cgroups,
        "kubernetes": inventory.kubernetes,
        "slurm_files": [
            {"release": f"{year}.{month:02}", "files": render(inventory, (year, month))}
            for year, month in RELEASES
        ],
        "partitions_file": PARTITIONS_FILE,
        "rules_file": RULES_FILE,
        "rules": _rules(inventory, choices),
        "public_key": keys.public_key(folder / keys.SSH_KEY),
        "nodes_public_key": keys.public_key(folder / keys.NODES_KEY),
    }
    login = {"ansible_user": inventory.ssh_user, "ansible_become": inventory.ssh_user != "root"}
    # A cloud host that has never answered has no key to pin, and is left for a later run.
    present = [host for host in inventory.hosts if host.name in pins]
    children = {
        "members": {"hosts": {h.name: _login(h) | {"host": _host(inventory, h, addresses)} for h in present}},
        "removed": {"hosts": {h.name: _login(h) for h in removed if h.name in pins}},
    }
    variables = login | {"cluster": cluster, "choices": asdict(choices)}
    return {"all": {"vars": variables, "children": children}}


def live_files(folder: Path) -> dict[str, Any]:
    return {
        "helper": live.HELPER,
        "helper_source": str(folder / keys.LIVE_HELPER),
        "key": live.KEY,
        "key_source": str(folder.parent / keys.LIVE_KEY),
        "rule": live.SUDO_RULE,
        "gpu_parts": live.gpu_parts(folder),
    }


def _login(host: Host) -> dict[str, Any]:
    return {
        "ansible_host": host.address or host.name,
        "ansible_port": host.ssh_port,
        "ansible_ssh_common_args": shlex.quote(f"-oHostKeyAlias={host.name}"),
    }


def _host(inventory: Inventory, host: Host, addresses: Mapping[str, str]) -> dict[str, Any]:
    mounts = [asdict(mount) | {"own": False} for mount in inventory.mounts]
    storage = inventory.having(Role.STORAGE)
    if storage and host != storage[0] and all(mount.path != inventory.shared for mount in inventory.mounts):
        source = f"{storage[0].name}:{inventory.shared}"
        mounts.append({"kind": "nfs", "source": source, "path": inventory.shared, "options": "", "own": True})
    return {
        "roles": sorted(role.value for role in host.roles),
        "gpus": host.gpus,
        "gpu_vendor": (host.gpu_vendor or "nvidia") if host.gpus else "",
        "fabric_address": host.fabric_address,
        "cloud": host.cloud,
        "mounts": sorted(mounts, key=lambda mount: mount["path"]),  # a parent comes first
        "programs": _programs(inventory, host),
    }


def _programs(inventory: Inventory, host: Host) -> list[dict[str, str]]:
    programs: dict[str, Path] = {}
    if Role.CONTROLLER in host.roles:
        programs["moorage-as-user"] = FEDERATION / "slurm/as_user.py"
        programs |= {part.name: part for part in sorted(FEDERATION.glob("slurm/as_user_*.py"))}
        if any(other.cloud for other in inventory.hosts):
            for hook in "resume", "suspend":
                programs[f"moorage-{hook}"] = FEDERATION / "provisioning/hooks/resume_or_suspend.py"
    if Role.COMPUTE in host.roles and inventory.kubernetes:
        programs["moorage-guard"] = FEDERATION / "kubernetes/guard.py"
    return [
        {"dest": f"{LIBEXEC}/{name}", "src": str(path), "mode": "0644" if name.endswith(".py") else "0755"}
        for name, path in programs.items()
    ]


def _users(inventory: Inventory, serving_user: str) -> list[dict[str, Any]]:
    return [
        {"name": name, "uid": uid}
        for name, uid in ({serving_user: OWN_IDS[2]} | dict(inventory.users)).items()
    ]


def _rules(inventory: Inventory, choices: Choices) -> dict[str, Any]:
    ranges = {key: list(ids) for key, ids in (("uids", choices.uids), ("gids", choices.gids)) if ids}
    volumes = sorted({inventory.shared, *(mount.path for mount in inventory.mounts)})
    return ranges | {"volumes": volumes} if ranges else {}


def access(
    inventory: Inventory, choices: Choices, folder: Path, pins: Mapping[str, str]
) -> dict[str, object]:
    controller = inventory.controller
    values: dict[str, object] = {
        "partitions_file": PARTITIONS_FILE,
        "work_root": inventory.work_root,
        "ssh_host": controller.address or controller.name,
        "ssh_port": controller.ssh_port,
        "ssh_user": "moorage",
        "ssh_key": str(folder / keys.SSH_KEY),
        "ssh_host_key": pins[controller.name],
    }
    return values | ({"provision_rules": RULES_FILE} if _rules(inventory, choices) else {})
