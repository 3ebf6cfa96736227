"""The wrapper's part that works on files, as the user, and never outside the folder that it is given.

Install it, owned by root, beside the wrapper. It needs only Python 3.6 and its standard library.
Names travel in base64, because they are bytes. No symbolic link below the folder is ever followed.
"""

import base64
import errno
import heapq
import os
import re
import stat
import time
from contextlib import suppress
from typing import Any, Dict, Iterator, List, Set

MOST_BYTES = 4 << 20
MOST_ENTRIES = 5000
DRAFT = re.compile(rb"\.moorage-upload-[0-9a-f]{24}\Z")
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, opening a named pipe would hang us.
FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
KINDS = {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}

Json = Dict[str, Any]


def refusal(number: int, message: str = "") -> OSError:
    return OSError(number, message or os.strerror(number))


def look(folder: int, name: bytes) -> os.stat_result:
    return os.stat(name, dir_fd=folder, follow_symlinks=False)


def describe(name: bytes, found: os.stat_result) -> Json:
    kind = KINDS.get(stat.S_IFMT(found.st_mode), "other")
    size = found.st_size if kind == "file" else 0
    return {"name": base64.b64encode(name).decode(), "kind": kind, "size": size, "modified": found.st_mtime}


def enter(folder: int, name: bytes) -> int:
    if stat.S_ISLNK(look(folder, name).st_mode):
        raise refusal(errno.ELOOP, "Symbolic links are not followed")
    return os.open(name, FOLDER, dir_fd=folder)


def require_regular(found: os.stat_result) -> None:
    if stat.S_ISDIR(found.st_mode):
        raise refusal(errno.EISDIR, "It is a folder")
    if not stat.S_ISREG(found.st_mode):
        raise refusal(errno.EINVAL, "It is a link, a pipe or a device, and not a file")


def open_file(folder: int, name: bytes, flags: int) -> int:
    require_regular(look(folder, name))  # merely opening a device can set it off
    descriptor = os.open(name, flags | FILE, dir_fd=folder)
    require_regular(os.fstat(descriptor))
    return descriptor


def names_in(folder: int) -> Iterator[bytes]:
    # Python 3.6 can't scan a descriptor.
    return (entry.name for entry in os.scandir(b"/proc/self/fd/%d" % folder))


def list_folder(parent: int, name: bytes, request: Json) -> Json:
    folder = enter(parent, name)
    after, limit = base64.b64decode(request["after"]), min(request["limit"], MOST_ENTRIES)
    words = request["search"].casefold().split()

    def wanted(name: bytes) -> bool:
        text = name.decode(errors="replace").casefold()
        return name > after and not DRAFT.match(name) and all(word in text for word in words)

    names, entries = heapq.nsmallest(limit + 1, filter(wanted, names_in(folder))), []
    for each in names[:limit]:
        with suppress(FileNotFoundError):
            entries.append(describe(each, look(folder, each)))
    last = base64.b64encode(names[limit - 1]).decode() if len(names) > limit else ""
    return {"entries": entries, "more_after": last}


def read(parent: int, name: bytes, request: Json) -> Json:
    descriptor = open_file(parent, name, os.O_RDONLY)
    data = os.pread(descriptor, min(request["limit"], MOST_BYTES), request["offset"])
    found = os.fstat(descriptor)
    version = [found.st_ino, found.st_mtime_ns]
    return {"data": base64.b64encode(data).decode(), "size": found.st_size, "version": version}


def draft_of(request: Json) -> bytes:
    name = b".moorage-upload-" + request["upload"].encode()
    if not DRAFT.match(name):
        raise refusal(errno.EINVAL)
    return name


def replaced_size(parent: int, name: bytes, request: Json) -> int:
    try:
        found = look(parent, name)
    except FileNotFoundError:
        return 0
    if stat.S_ISDIR(found.st_mode):
        raise refusal(errno.EISDIR, "A folder has that name")
    if not request["overwrite"]:
        raise refusal(errno.EEXIST)
    return describe(name, found)["size"]


def take_after(descriptor: int, parent: int, name: bytes, more: int = 0) -> None:
    """Give a draft the group and the permission bits of the file that it replaces, if there is one."""
    try:
        old = look(parent, name)
    except FileNotFoundError:
        return
    if not stat.S_ISREG(old.st_mode):
        return
    mode = old.st_mode & 0o777 | more
    if old.st_gid != os.fstat(descriptor).st_gid:
        try:
            os.fchown(descriptor, -1, old.st_gid)
        except PermissionError:
            mode &= 0o707 | (mode & 0o007) << 3  # another group gains nothing
    with suppress(PermissionError):  # some file systems have no modes
        os.fchmod(descriptor, mode)


def begin(parent: int, name: bytes, request: Json) -> Json:
    replaced = replaced_size(parent, name, request)
    draft = os.open(draft_of(request), os.O_WRONLY | os.O_CREAT | os.O_EXCL | FILE, 0o666, dir_fd=parent)
    with open(draft, "wb"):
        take_after(draft, parent, name, 0o600)
        return {"replaced": replaced, "inode": str(os.fstat(draft).st_ino)}


def landed(parent: int, name: bytes, request: Json, ending: bytes = b"") -> bool:
    """Whether the draft has its name already. An inode's number can be used again, so more is compared."""
    try:
        found = look(parent, name)
    except FileNotFoundError:
        return False
    same = (str(found.st_ino), found.st_size, found.st_uid) == (
        request["inode"],
        request["size"],
        os.getuid(),
    )
    if not (same and stat.S_ISREG(found.st_mode)):
        return False
    with suppress(PermissionError), open(open_file(parent, name, os.O_RDONLY), "rb") as file:
        return os.pread(file.fileno(), len(ending), found.st_size - len(ending)) == ending
    return True


def write(parent: int, name: bytes, request: Json) -> Json:
    """One piece. The last gives the draft its name, in one step, if the folder grows by `room` at most."""
    draft, data, offset = draft_of(request), base64.b64decode(request["data"]), request["offset"]
    last = offset + len(data) >= request["size"]
    if last and landed(parent, name, request, data):
        return abandon(parent, name, request)
    with open(open_file(parent, draft, os.O_WRONLY), "wb") as file:
        found = os.fstat(file.fileno())
        if found.st_uid != os.getuid() or found.st_nlink != 1 or found.st_size < offset:
            raise refusal(errno.ESTALE, "The unfinished upload was changed on the cluster")
        file.seek(offset)
        file.write(data)
        if not last:
            return {}
        file.truncate(request["size"])
        file.flush()
        os.fsync(file.fileno())
        replaced = replaced_size(parent, name, request)
        if request["room"] is not None and request["size"] - replaced > request["room"]:
            return {"no_room": True}
        take_after(file.fileno(), parent, name)
    if not request["overwrite"]:
        try:
            os.link(draft, name, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.EXDEV):  # those say: no hard links here
                raise
        else:
            os.unlink(draft, dir_fd=parent)
            return {"replaced": 0}
    os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    return {"replaced": replaced}


def abandon(parent: int, name: bytes, request: Json) -> Json:
    with suppress(FileNotFoundError):
        os.unlink(draft_of(request), dir_fd=parent)
    return {"landed": landed(parent, name, request)}


def make_folder(parent: int, name: bytes, request: Json) -> Json:
    os.mkdir(name, 0o777, dir_fd=parent)
    return {}


def remove(parent: int, name: bytes, recursive: bool, deadline: float) -> int:
    if time.monotonic() > deadline:
        raise refusal(errno.ETIME, "There was time to delete only part of it. Delete it again")
    found, freed = look(parent, name), 0
    if not stat.S_ISDIR(found.st_mode):
        os.unlink(name, dir_fd=parent)
        return describe(name, found)["size"] if found.st_nlink == 1 else 0
    if recursive:
        folder = enter(parent, name)
        if os.fstat(folder).st_dev != os.fstat(parent).st_dev:
            raise refusal(errno.EXDEV, "Another file system is mounted in it")
        freed = sum(remove(folder, each, True, deadline) for each in list(names_in(folder)))
        os.close(folder)
    os.rmdir(name, dir_fd=parent)
    return freed


def delete(parent: int, name: bytes, request: Json) -> Json:
    return {"freed": remove(parent, name, request["recursive"], time.monotonic() + request["seconds"])}


VERBS = {
    "list": list_folder,
    "read": read,
    "begin": begin,
    "write": write,
    "abandon": abandon,
    "mkdir": make_folder,
    "delete": delete,
}


def touched(path: bytes, nests: List[bytes], deep: bool) -> Set[bytes]:
    """The names of the projects' folders that work on a path reaches. A whole nest of them is its number."""
    found = set()
    for number, nest in enumerate(nests):
        if path.startswith(nest + b"/"):
            found.add(path[len(nest) + 1 :].partition(b"/")[0])
        elif path == nest or (deep and nest.startswith(path + b"/")):
            found.add(b"/%d" % number)
    return found


def refuse_detour(folder: int, parts: List[bytes], request: Json) -> None:
    """Moorage checked the path as it is written, and a link in a workload's root may lead elsewhere."""
    nests, deep = [nest.encode() for nest in request.get("nests", [])], request.get("recursive", False)
    if nests:
        checked = os.path.join(request["checked_root"].encode(), *parts)
        real = os.path.join(os.readlink(b"/proc/self/fd/%d" % folder), *parts)
        if touched(real, [os.path.realpath(nest) for nest in nests], deep) - touched(checked, nests, deep):
            raise refusal(errno.ELOOP, "A link leads to a project's folder. Open that from its project")


def carry_out(request: Json) -> Json:
    parts: List[bytes] = [base64.b64decode(part) for part in request["path"]]
    if any(part in (b"", b".", b"..") or b"/" in part or b"\0" in part for part in parts):
        raise refusal(errno.EINVAL, "The path leads out of the folder")
    if not parts and request["verb"] not in ("list", "read"):
        raise refusal(errno.EINVAL, "That can't be done to the folder itself")
    folder = os.open(request["root"].encode(), os.O_RDONLY | os.O_DIRECTORY)
    refuse_detour(folder, parts, request)
    # What is put in a project's folder is its group's to change too. Anything else is private.
    os.umask(0o007 if os.fstat(folder).st_mode & stat.S_ISGID else 0o077)
    for part in parts[:-1]:
        folder = enter(folder, part)
    return VERBS[request["verb"]](folder, parts[-1] if parts else b".", request)


def answer(request: Json) -> Json:
    try:
        return carry_out(request)
    except OSError as error:
        return {"os_error": error.strerror, "errno": errno.errorcode.get(error.errno or 0, "")}
    except RecursionError:
        return {"os_error": "Its folders are nested too deeply", "errno": "ELOOP"}
