"""Asking the wrapper for Unix accounts, projects' groups and projects' folders."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from federation.slurm.driver import Slurm
from federation.slurm.errors import Rejected
from federation.slurm.plan import Step


@dataclass(frozen=True, slots=True)
class UnixAccount:
    name: str
    uid: int


@dataclass(frozen=True, slots=True)
class UnixGroup:
    name: str
    gid: int
    members: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Folder:
    volume: str  # its path
    name: str
    gid: int | None = None  # a shared user needs none
    group: str = ""  # the name that the gid must have
    opening: str = "write"


def _step(slurm: Slurm, description: str, accounts: Sequence[Any] = (), groups: Sequence[Any] = ()) -> Step:
    request = {"action": "accounts", "verb": "apply", "accounts": accounts, "groups": groups}
    return Step(description, slurm.wrapper.as_root, json.dumps(request))


def plan_accounts(
    slurm: Slurm, accounts: Sequence[UnixAccount], groups: Sequence[UnixGroup]
) -> tuple[list[Step], dict[str, str]]:
    """Changes nothing. Returns the steps, and by name, why an account or a group can't be had."""
    wanted = {"accounts": list(map(asdict, accounts)), "groups": list(map(asdict, groups))}
    planned = slurm.wrapper.provide({"action": "accounts", "verb": "plan", **wanted})
    steps = [
        _step(slurm, f"Create the Unix account {account['name']} with uid {account['uid']}", [account])
        for account in planned["accounts"]
    ]
    for group in planned["groups"]:
        members = ", ".join(group["members"]) or "nobody"
        description = f"Give the Unix group {group['name']} (gid {group['gid']}) to {members}"
        steps.append(_step(slurm, description, groups=[group]))
    return steps, planned["problems"]


def make_folders(slurm: Slurm, folders: Sequence[Folder]) -> list[str]:
    """For each, why it could not be made, or nothing."""
    reply = slurm.wrapper.provide(
        {"action": "folders", "verb": "make", "folders": list(map(asdict, folders))}
    )
    return [result.get("os_error", "") for result in reply["folders"]]


def measure_folder(slurm: Slurm, folder: Folder, seconds: float) -> tuple[int, bool]:
    """The bytes in it, and whether there was time to count them all."""
    request = {"action": "folders", "verb": "measure", "folders": [asdict(folder) | {"seconds": seconds}]}
    (result,) = slurm.wrapper.provide(request, extra_seconds=seconds)["folders"]
    if "os_error" in result:
        raise Rejected(result["os_error"])
    return result["size"], result["whole"]
