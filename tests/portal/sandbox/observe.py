"""Looking at a sandbox from outside, by other means than those with which it tracks itself."""

import contextlib
import time
from pathlib import Path

import psutil

# Leaves behind a process with another parent, another session and no environment, and notes its pid.
DAEMONISE = "(env -i setsid /bin/sh -c 'cd /; echo $$ > {pid_file}; exec /bin/sleep 600' >/dev/null 2>&1 &)"


def eventually(probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"{probe} never came true"
        time.sleep(0.2)
    return found


def process_noted_in(pid_file: Path) -> psutil.Process:
    return psutil.Process(int(eventually(lambda: pid_file.exists() and pid_file.read_text().strip())))


def living(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _open_files(process: psutil.Process) -> list[Path]:
    files = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        # A busy server closes sockets while we look.
        with contextlib.suppress(FileNotFoundError):
            files.append(link.readlink())
    return files


def processes_using(folder: Path) -> list[psutil.Process]:
    """Whatever has a file in the folder open, which every daemon's log is, and its descendants."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            links = _open_files(process)
            if any(link.is_relative_to(folder) for link in links) and process != psutil.Process():
                found.update([process, *process.children(recursive=True)])
    return living(found)


def listeners(processes) -> set[tuple[str, str, int]]:
    """The name, address and port of each."""
    names = {}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            names[process.pid] = process.name()
    return {
        (names[connection.pid], *connection.laddr)
        for connection in psutil.net_connections()
        if connection.status == psutil.CONN_LISTEN and connection.pid in names
    }
