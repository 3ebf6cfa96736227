"""The wrapper's part that makes and measures projects' folders: as root, or as a trial's one shared user.

Install it, owned by root, beside the wrapper. It needs only Python 3.6 and its standard library.
"""

import grp
import os
import re
import stat
import time
from contextlib import ExitStack, suppress
from typing import Any, Dict, Optional, Set

NAME = re.compile(r"[a-z0-9-]{1,40}_[a-z0-9-]{1,40}\Z")
GROUP = re.compile(r"mg_[a-z0-9_-]{1,29}\Z")
MODES = {"write": 0o2770, "read": 0o2750, "closed": 0o2700}
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
DEEPEST = 200

Json = Dict[str, Any]


def own_folder(parent: int, name: str, mode: Optional[int], stack: ExitStack) -> int:
    """With a mode, it is made if it is missing. One that is there already keeps its own."""
    made = False
    if mode is not None:
        with suppress(FileExistsError):
            os.mkdir(name, mode, dir_fd=parent)
            made = True
    folder = os.open(name, FOLDER, dir_fd=parent)
    stack.callback(os.close, folder)
    if os.fstat(folder).st_uid != os.getuid():
        raise PermissionError(0, f"{name} is there already, and is someone else's")
    if made and mode is not None:
        os.fchmod(folder, mode)  # whatever the umask
    return folder


def open_folder(wanted: Json, rules: Optional[Json], make: bool, stack: ExitStack) -> int:
    if not NAME.match(wanted["name"]):
        raise PermissionError(0, "That is not the name of a project's folder")
    if rules is not None and wanted["volume"] not in rules.get("volumes", []):
        raise PermissionError(0, f"The cluster's rules don't list the volume {wanted['volume']}")
    volume = os.open(wanted["volume"], os.O_PATH | os.O_DIRECTORY)
    stack.callback(os.close, volume)
    # Not readable, so that no tenant learns of another.
    projects = own_folder(volume, "projects", 0o711 if make else None, stack)
    mode = stat.S_IMODE(os.fstat(projects).st_mode)
    if mode & 0o022:
        raise PermissionError(0, "Others may write to the volume's folder named projects")
    if make and rules is not None and mode & 0o011 != 0o011:
        raise PermissionError(
            0, f"The volume's folder named projects has the mode {mode:04o}, and members need 0711 to pass"
        )
    return own_folder(projects, wanted["name"], 0o700 if make else None, stack)


def require_our_group(name: str, gid: int) -> None:
    """It may not exist yet, as its step of the cluster's policy can wait for staff."""
    if not GROUP.match(name):
        raise PermissionError(0, "That is not the name of a project's group")
    with suppress(KeyError):
        if grp.getgrgid(gid).gr_name != name:
            raise PermissionError(0, f"The gid {gid} belongs to another group than {name}")
    with suppress(KeyError):
        if grp.getgrnam(name).gr_gid != gid:
            raise PermissionError(0, f"The group {name} exists, with another gid than {gid}")


def make_folder(wanted: Json, rules: Optional[Json], stack: ExitStack) -> Json:
    if rules is None:
        open_folder(wanted, rules, True, stack)
        return {}
    first, last = rules.get("gids", (1, 0))
    if not max(first, 1000) <= wanted["gid"] <= last:
        raise PermissionError(0, f"The gid {wanted['gid']} is outside the range in the cluster's rules")
    if wanted["opening"] != "closed":  # which gives its group nothing
        require_our_group(wanted["group"], wanted["gid"])
    folder = open_folder(wanted, rules, True, stack)
    found = os.fstat(folder)
    if found.st_gid != wanted["gid"]:
        if found.st_mode & 0o077 or os.listdir(folder):  # so it isn't one that we have just made
            raise PermissionError(0, "It is there already, and is another group's")
        os.fchown(folder, -1, wanted["gid"])
    os.fchmod(folder, MODES[wanted["opening"]])
    return {}


class Tally:
    """Adds up files' sizes, until its time is up. It follows no link, and stays on one file system."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.size = 0
        self.whole = True
        self.linked: Set[int] = set()

    def add(self, folder: int, depth: int = 0) -> None:
        device = os.fstat(folder).st_dev
        # Python 3.6 can't scan a descriptor.
        with os.scandir(b"/proc/self/fd/%d" % folder) as entries:
            for entry in entries:
                if time.monotonic() > self.deadline or depth > DEEPEST:
                    self.whole = False
                    return
                try:
                    self.add_entry(folder, entry.name, device, depth)
                except FileNotFoundError:
                    pass
                except OSError:
                    self.whole = False

    def add_entry(self, folder: int, name: bytes, device: int, depth: int) -> None:
        found = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(found.st_mode) and found.st_dev == device:
            inner = os.open(name, FOLDER, dir_fd=folder)
            try:
                self.add(inner, depth + 1)
            finally:
                os.close(inner)
        elif name.startswith(b".moorage-upload-") and abs(time.time() - found.st_mtime) < 3600:
            pass  # Moorage counts an upload that is under way itself
        elif stat.S_ISREG(found.st_mode) and found.st_ino not in self.linked:
            self.size += found.st_size
            if found.st_nlink > 1:
                self.linked.add(found.st_ino)


def measure(wanted: Json, rules: Optional[Json], stack: ExitStack) -> Json:
    tally = Tally(wanted["seconds"])
    tally.add(open_folder(wanted, rules, False, stack))
    return {"size": tally.size, "whole": tally.whole}


def answer(request: Json, rules: Optional[Json] = None) -> Json:
    """Root comes with the cluster's rules. A shared user has none, and can harm nobody but itself."""
    results, verb = [], {"make": make_folder, "measure": measure}[request["verb"]]
    for wanted in request["folders"]:
        try:
            with ExitStack() as stack:
                results.append(verb(wanted, rules, stack))
        except OSError as error:
            results.append({"os_error": error.strerror})
    return {"folders": results}
