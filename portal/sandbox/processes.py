"""Recognising processes for certain, and ending them."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from portal.sandbox.errors import SandboxError
from portal.sandbox.files import write_file


def record(path: Path, pid: int) -> None:
    write_file(path, _identity(path, pid))


def _identity(path: Path, pid: int) -> str:
    """Fits no other process given the same pid, even after a reboot, and holds in no copy of the folder."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    # Ticks since boot, which unlike psutil's start time don't move when the clock is set.
    started = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    return f"{pid} {started} {boot} {path.parent.stat().st_ino}"


def recorded(path: Path) -> psutil.Process | None:
    """The process whose identity the file holds, if it still runs."""
    try:
        text = path.read_text()
        process = psutil.Process(int(text.split()[0]))
        return process if _identity(path, process.pid) == text and is_alive(process) else None
    except (OSError, ValueError, IndexError, psutil.Error):
        return None


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie while its other threads still hold its ports.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def matching(test: Callable[[psutil.Process], bool]) -> set[psutil.Process]:
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid != os.getpid() and test(process) and is_alive(process):
                found.add(process)
    return found


def with_descendants(roots: Iterable[psutil.Process]) -> set[psutil.Process]:
    found = set(roots)
    for root in list(found):
        with contextlib.suppress(psutil.Error):
            found.update(root.children(recursive=True))
    return {process for process in found if process.pid != os.getpid() and is_alive(process)}


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.send_signal(number)


def wait_until_gone(processes: Iterable[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        while is_alive(process) and time.monotonic() < deadline:
            time.sleep(0.02)


def kill_all(find: Callable[[], set[psutil.Process]]) -> None:
    """Kill until `find` comes back empty, since a process may fork as it is being killed."""
    deadline = time.monotonic() + 30
    while left := find():
        if time.monotonic() > deadline:
            pids = " ".join(str(process.pid) for process in left)
            raise SandboxError(f"These processes of the sandbox would not end: {pids}. End them as root.")
        send(left, signal.SIGKILL)
        wait_until_gone(left, 1)
