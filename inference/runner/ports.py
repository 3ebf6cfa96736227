"""Finding a free port, and telling afterwards whether the engine got it or a neighbour did."""

import contextlib
import os
import socket
from typing import Set

from inference.runner import children

HOST = "127.0.0.1"
LISTENING = "0A"
# 127.0.0.1 and the wildcards, as /proc/net writes them on a little-endian machine.
REACHED = ("0100007F", "0" * 8, "0" * 32, "0000000000000000FFFF00000100007F")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def listeners(port: int) -> Set[str]:
    """The sockets that could take a connection to the port, named as in /proc/PID/fd."""
    wanted = {f"{address}:{port:04X}" for address in REACHED}
    found = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(FileNotFoundError), open(table) as rows:
            for fields in map(str.split, rows):
                if fields[3] == LISTENING and fields[1] in wanted:
                    found.add(f"socket:[{fields[9]}]")
    return found


def held_by_this_job(mark: str) -> Set[str]:
    """What the runner's descendants have open, and the processes of its job step.

    A step isn't below the runner. It is known by `mark` in its environment or, since a process that
    sets its title overwrites that, by its slurmstepd. Other users' open files can't be seen at all.
    """
    parent_of = children.parents()
    title = f"slurmstepd: [{os.environ.get('SLURM_JOB_ID')}.".encode()
    roots = {
        pid
        for pid in parent_of
        if pid == os.getpid()
        or children.about(pid, "cmdline").startswith(title)
        or mark.encode() in children.about(pid, "environ")
    }
    held = set()
    for pid in parent_of:
        if roots.intersection(children.ancestry(pid, parent_of)):
            with contextlib.suppress(OSError):
                for descriptor in os.listdir(f"/proc/{pid}/fd"):
                    with contextlib.suppress(OSError):
                        held.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return held
