"""The program's files don't travel. The destination must find the same ones."""

from __future__ import annotations

import array
import fcntl
import os
import re
import stat
from contextlib import suppress
from typing import Any

from moorage_live.errors import LiveError

FOLDERS = ("MOORAGE_MOVE_DIR", "MOORAGE_STATE_DIR")


def own_folders() -> dict[str, str]:
    return {name: os.path.realpath(os.environ[name]) for name in FOLDERS if os.environ.get(name)}


def flush(files: list[dict[str, Any]]) -> None:
    """A network file system may hold writes back until the file is closed."""
    for path in {file["path"] for file in files if file["flags"] & os.O_ACCMODE}:
        if os.path.isfile(path):
            with suppress(PermissionError), open(path, "rb") as file:
                os.fsync(file.fileno())


def locate(file: dict[str, Any], theirs: dict[str, str]) -> str:
    """Its path here. That is the same, unless it was in one of the job's folders and isn't to be found."""
    path = file["path"]
    if not os.path.exists(path):
        moved = (
            ours + path[len(theirs[name]) :]
            for name, ours in own_folders().items()
            if name in theirs and f"{path}/".startswith(f"{theirs[name]}/")
        )
        path = next(filter(os.path.exists, moved), path)
    try:
        _compare(path, file)
    except OSError as error:
        raise LiveError(f"The program has {path} open, but at the destination: {error.strerror}.") from None
    return path


def reopen(root: int, path: str, file: dict[str, Any]) -> int:
    """Below the keeper's root, because the next dump can't trace a mount of another namespace."""
    flags = file["flags"] & ~(os.O_CREAT | os.O_TRUNC | os.O_TMPFILE | os.O_NOFOLLOW)
    if re.match(r"/proc/\d", path):
        raise LiveError(f"The program has {path} open, which describes a process and can't be moved.")
    try:
        fd = os.open(f".{os.path.realpath(path)}", flags | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=root)
        if not flags & os.O_PATH:
            fcntl.fcntl(fd, fcntl.F_SETFL, flags)
            if 0 < file["position"] < 2**63:
                os.lseek(fd, file["position"], os.SEEK_SET)
    except OSError as error:
        raise LiveError(f"{path} can't be opened at the destination: {error.strerror}.") from None
    return fd


def _compare(path: str, file: dict[str, Any]) -> None:
    facts = os.stat(path)
    if file["size"] is None or path.startswith(("/proc/", "/sys/")):
        return
    same = stat.S_ISREG(facts.st_mode)
    if same and os.access(path, os.R_OK):
        with open(path, "rb") as found:  # opening it makes NFS look again
            facts, build = os.fstat(found.fileno()), array.array("I", file["build"]).tobytes()
            same = not build or any(build in os.pread(found.fileno(), size, 0) for size in (2**12, 2**20))
    if not same or facts.st_size != file["size"]:
        raise LiveError(f"The program has {path} open, which is another file or version at the destination.")
