"""Filters for the roles. Ansible runs on Moorage's own Python, so they can import it."""

import re
from collections.abc import Callable, Collection

from federation.slurm import hostlist

NODES = re.compile(r'(?<=\sNodes=)"?([^\s"]+)"?')
FSTAB_TYPES = {"cephfs": "ceph"}
# With nofail, a host still boots while its file server is down. But then nothing waits for the mount, and a
# job could start before it is there.
AT_BOOT = ("_netdev", "nofail", "x-systemd.before=slurmd.service")


def keep_nodes(partitions: str, nodes: Collection[str]) -> str:
    """slurmctld won't start while a partition names a node that has gone."""

    def keep(found: re.Match[str]) -> str:
        named = hostlist.expand(found[1])
        kept = [name for name in named if name in nodes]
        return found[0] if len(kept) == len(named) else hostlist.compress(kept) or '""'

    return NODES.sub(keep, partitions)


def octal_escaped(text: str) -> str:
    """As a field of fstab or exports."""
    return re.sub(r'[\s\\#"]', lambda found: f"\\{ord(found[0]):03o}", text, flags=re.ASCII)


def fstab_line(mount: dict[str, str]) -> str:
    options = ",".join(dict.fromkeys(filter(None, [*mount["options"].split(","), *AT_BOOT])))
    fields = mount["source"], mount["path"], FSTAB_TYPES.get(mount["kind"], mount["kind"]), options
    return " ".join(map(octal_escaped, fields)) + " 0 0"


class FilterModule:
    def filters(self) -> dict[str, Callable[..., str]]:
        return {"keep_nodes": keep_nodes, "octal_escaped": octal_escaped, "fstab_line": fstab_line}
