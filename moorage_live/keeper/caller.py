"""The process at the other end of the socket, as the kernel knows it."""

from __future__ import annotations

import array
import ctypes
import os
import resource
import signal
import socket
import struct
from pathlib import Path
from typing import Any, Sequence

from moorage_live.keeper.wire import Refused

SO_PEERGROUPS, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 59, 4, 36


def libc(function: str, *arguments: Any) -> None:
    words = [ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*words):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


class Caller:
    def __init__(self, sock: socket.socket) -> None:
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, self.uid, self.gid = struct.unpack("iII", credentials)
        self.groups = list(array.array("I", sock.getsockopt(socket.SOL_SOCKET, SO_PEERGROUPS, 1024)))
        if not self.uid or str(self.uid) != os.environ.get("SUDO_UID"):
            raise Refused("moorage-live serves only the user who ran it through sudo, and never root.")
        self._limits = [resource.prlimit(pid, number) for number in range(16)]
        ancestor = os.getppid()
        while ancestor not in (0, pid):
            ancestor = int(Path(f"/proc/{ancestor}/stat").read_bytes().rpartition(b")")[2].split()[1])
        if not ancestor or Path(f"/proc/{pid}/cgroup").read_text() != Path("/proc/self/cgroup").read_text():
            raise Refused("moorage-live is not inside its caller's job. Give its sudo rule !pam_session.")

    def run(self, fds: Sequence[int], argv: list[str], env: dict[str, str], cwd: str, umask: int) -> int:
        """In a child that gives up root before it looks at any argument."""
        if pid := os.fork():
            return pid
        try:
            for number, limit in enumerate(self._limits):
                resource.setrlimit(number, limit)
            os.setgroups(self.groups)
            os.setresgid(self.gid, self.gid, self.gid)
            os.setresuid(self.uid, self.uid, self.uid)
            libc("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)  # until the exec, it has a copy of the keeper's memory
            libc(
                "prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0
            )  # its orphans stay in its tree, and move with it
            for target, fd in enumerate((os.open(os.devnull, os.O_RDONLY), *fds[:2])):
                os.dup2(fd, target)
            os.setsid()
            os.chdir(cwd)
            os.umask(umask)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            os.execvpe(argv[0], argv, env)
        except BaseException as error:
            os.write(2, f"moorage-live: {error}\n".encode(errors="replace"))
        finally:
            os._exit(127)

    def limit(self, pid: int) -> None:
        """A restored process comes with the limits of its old job."""
        for number, (_, most) in enumerate(self._limits):
            if most >= 0:
                soft, hard = (most if n < 0 else min(n, most) for n in resource.prlimit(pid, number))
                resource.prlimit(pid, number, (soft, hard))
