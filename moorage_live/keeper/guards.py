"""CRIU restores as root. These see to it that the program gets nothing that its owner couldn't."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from moorage_live.keeper.caller import Caller
from moorage_live.keeper.protobuf import decode, encode, read_image, write_image
from moorage_live.keeper.wire import Refused

HOME = "/run/moorage-live"
FILE, UNIX_SOCKET = 1, 5
# Pipes, eventfd, epoll, signalfd, a GPU plugin's, timerfd and memfd: none gains by being made by root.
HARMLESS = (2, 6, 7, 9, 16, 17, 18)
# The user has no say in what becomes the program's root. AMD's plugin knows its devices by name.
KEPT = re.compile(rb"/|/dev/kfd|/dev/dri/renderD\d+")
SPECIAL = "The program has a socket, a named pipe or another special file open. Use handoff or checkpoint."


def check_namespaces() -> None:
    """CRIU would make them anew as root. A user can have none without a user namespace."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            if os.readlink(f"/proc/{pid}/ns/user") != os.readlink("/proc/1/ns/user"):
                raise Refused("The program has made namespaces of its own, as a container does.")


def check_credentials(images: Path, caller: Caller) -> None:
    for path in images.glob("core-*.img"):
        for thread in next(read_image(path)).get(5, ()):  # a zombie has none
            held = decode(decode(thread)[10][0])
            groups = {held[n][0] for n in (2, 4, 6, 8)}.union(held.get(14, ()))
            powers = [word for n in (9, 10, 11, 19) for word in held.get(n, ())]
            if {held[n][0] for n in (1, 3, 5, 7)} != {caller.uid} or any(powers) or held[13][0] & ~16:
                raise Refused("A process of the job has another user's id, or capabilities.")
            if strange := groups - {caller.gid, *caller.groups}:
                raise Refused(f"The job is in group {min(strange)}, but its owner isn't at the destination.")


def take_out_paths(images: Path, uid: int) -> list[dict[str, Any]]:
    """Returns the files that the user must open for CRIU, which is left no path of theirs to follow."""
    deleted, wanted = set(), []
    for remap in read_image(images / "remap-fpath.img"):
        ghost = next(read_image(images / f"ghost-file-{remap[2][0]:x}.img"), {})
        if remap.get(3) != [1] or ghost.get(1) != [uid] or not stat.S_ISREG(ghost[3][0]):
            raise Refused("The program holds something deleted that isn't a plain file of its own.")
        deleted.add(remap[1][0])  # CRIU makes it anew under its new name
    entries = list(read_image(path := images / "files.img"))
    for entry in entries:
        kind, number = entry[1][0], entry[2][0]
        if kind == FILE:
            file = decode(entry[3][0])
            file.pop(10, None)  # its mode, which may differ there
            if not KEPT.fullmatch(file[6][0]):
                facts = {"flags": file[2][0], "position": file[3][0], "size": file.get(8, [None])[0]}
                names = {"name": f"file-{number}", "path": os.fsdecode(file[6][0]), "build": file.get(11, [])}
                wanted += [{**facts, **names}] * (number not in deleted)
                file[6] = [f"{HOME}/file-{number}".encode()]
            entry[3] = [encode(file)]
        elif kind not in HARMLESS and not (
            kind == UNIX_SOCKET and re.match(rb"\Z|\0cuda-uvmfd-", decode(entry[16][0])[11][0])
        ):
            raise Refused(SPECIAL)
    write_image(path, path.read_bytes()[:8], entries)
    return wanted


def name_for_criu(name: str, fd: int, uid: int) -> str:
    """CRIU uses a file's descriptor as it is. A pipe's it opens again, as root."""
    facts = os.fstat(fd)
    if re.fullmatch(r"file-\d+", name) and (
        stat.S_IFMT(facts.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFCHR)
    ):
        return f"{HOME[1:]}/{name}"
    is_own_pipe = os.readlink(f"/proc/self/fd/{fd}").startswith("pipe:") and facts.st_uid == uid
    if re.fullmatch(r"pipe:\[\d+\]", name) and is_own_pipe:
        return name
    raise Refused("moorage-live takes only files, and its caller's own pipes.")
