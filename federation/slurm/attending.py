"""One visit to a movable job's folders."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from federation.slurm.errors import Rejected
from federation.slurm.folders import Folders


@dataclass(frozen=True, slots=True, kw_only=True)
class Visit:
    files: Mapping[str, str] = field(default_factory=dict, repr=False)  # to put in its control folder
    state_files: Mapping[str, str] = field(default_factory=dict)
    raise_fence: bool = False
    logs: tuple[str, ...] = ()
    mark: str = ""  # a file in its control folder, to compare the state folder's times with


@dataclass(frozen=True, slots=True)
class Visited:
    status: bytes  # the job wrote it, so it may be anything
    sizes: tuple[int, ...]  # of the logs
    changed: bool  # the state folder, since the mark was written


def wrapper_visit(visit: Visit, folders: Folders) -> dict[str, object]:
    return {
        "action": "attend",
        "folder": folders.own,
        "files": {f"{folders.control_name}/{name}": text for name, text in visit.files.items()},
        "state_folder": folders.state,
        "state_files": dict(visit.state_files),
        "fence_file": folders.fence,
        "token": folders.attempt if visit.raise_fence else 0,
        "status": f"{folders.control}/status.json",
        "logs": visit.logs,
        "mark": visit.mark and f"{folders.control}/{visit.mark}",
    }


def read_visit(result: dict[str, Any]) -> Visited:
    if "os_error" in result:
        raise Rejected(f"The job's folder can't be used. {result['os_error']}")
    return Visited(base64.b64decode(result["status"]), tuple(result["sizes"]), result["changed"])
