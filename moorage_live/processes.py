"""The program's processes, in the /proc of the keeper's namespace. They are the user's own."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import stat
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator

from moorage_live.errors import LiveError
from moorage_live.spans import Spans

PIDFD_SEND_SIGNAL = 424
PRIVATE_AND_ANONYMOUS = re.compile(rb"^(\w+)-(\w+) ...p \w+ 00:00 0 *(?:\[heap\]|\[anon:.*)?$", re.MULTILINE)
FROM_A_FILE = re.compile(rb"^(\w+)-(\w+) ...(.) \w+ \S+ \d+ +(/.*)", re.MULTILINE)


def cannot_move(what: str) -> str:
    return f"The program {what}, which can't be moved. Use handoff or checkpoint."


class Processes:
    def __init__(self, root: int) -> None:
        self._proc = Path(f"/proc/self/fd/{root}/proc")

    def _statuses(self) -> Iterator[tuple[Path, bytes]]:
        for pid in filter(str.isdigit, os.listdir(self._proc)):
            with suppress(OSError):
                if b"\nUid:\t%d\t" % os.getuid() in (status := (self._proc / pid / "status").read_bytes()):
                    yield self._proc / pid, status

    def size(self) -> int:
        sizes = (re.findall(rb"\nRss(?:Anon|Shmem):\s*(\d+)", status) for _, status in self._statuses())
        return 1024 * sum(int(size) for found in sizes for size in found)

    def loadable_late(self, pid: int) -> Spans:
        """The areas whose missing pages CRIU will ask its loader for. It leaves out those that are locked."""
        with suppress(OSError):
            if re.search(rb"\nVmLck:\s*0 kB", (self._proc / f"{pid}/status").read_bytes()):
                areas = PRIVATE_AND_ANONYMOUS.findall((self._proc / f"{pid}/maps").read_bytes())
                return [(int(start, 16), int(end, 16)) for start, end in areas]
        return []

    def with_mappings(self, files: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """CRIU maps a file through any of its descriptors, so each must allow what the mappings do."""
        mapped: dict[str, set[int]] = {}  # the modes that fall short
        for folder, _ in self._statuses():
            with suppress(OSError):
                for start, end, kind, path in FROM_A_FILE.findall((folder / "maps").read_bytes()):
                    short = mapped.setdefault(os.fsdecode(path).replace("\\012", "\n"), {os.O_WRONLY})
                    link = f"map_files/{int(start, 16):x}-{int(end, 16):x}" if kind == b"s" else ""
                    if link and os.lstat(folder / link).st_mode & stat.S_IWUSR:
                        short.add(os.O_RDONLY)
        for file in files:
            if file["flags"] & (os.O_ACCMODE | os.O_PATH) in mapped.get(file["path"], ()):
                file["flags"] = file["flags"] & ~os.O_ACCMODE | os.O_RDWR
        return files

    def check_holdings(self) -> None:
        """Names what the pause would be refused for, before the program has been disturbed."""
        for folder, _ in self._statuses():
            with suppress(OSError):
                for fd in os.listdir(folder / "fd"):
                    with suppress(OSError):
                        if what := _holding(folder, fd):
                            raise LiveError(cannot_move(what))

    def _signal(self, number: int) -> None:
        for folder, _ in self._statuses():
            with suppress(OSError):
                fd = os.open(folder, os.O_RDONLY)
                ctypes.CDLL(None).syscall(*map(ctypes.c_long, (PIDFD_SEND_SIGNAL, fd, number, 0, 0)))
                os.close(fd)

    @contextmanager
    def kept_stopped(self) -> Iterator[None]:
        """CRIU holds them, whatever signals come. These stops, which a SIGCONT cancels, are for its death."""

        def keep() -> None:
            self._signal(signal.SIGSTOP)
            while not over.wait(0.2):
                self._signal(signal.SIGSTOP)
            self._signal(signal.SIGCONT)

        over, thread = threading.Event(), threading.Thread(target=keep, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def _holding(folder: Path, fd: str) -> str:
    name = os.readlink(path := folder / "fd" / fd)
    if name.startswith("socket:"):
        if not os.getxattr(path, "system.sockprotoname").startswith(b"UNIX"):
            return "has a network socket open"
        named = rb" %s (?!@cuda-uvmfd-)\S" % name[8:-1].encode()
        return "has a named socket open" if re.search(named, (folder / "net/unix").read_bytes()) else ""
    if name == "anon_inode:inotify":
        return "has an inotify watch"
    if re.match(r"/dev/(pts/|ptmx$|tty\w*$)", name):
        return "has a terminal open"
    if b"\nlock:" in (folder / "fdinfo" / fd).read_bytes():
        return "holds a lock on a file"
    return "has a named pipe open" if name[0] == "/" and stat.S_ISFIFO(os.stat(path).st_mode) else ""
