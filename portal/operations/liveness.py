"""How a process that has no port says that it lives. It loads no Django, so that asking is cheap."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

ALIVE_FILE = "MOORAGE_ALIVE_FILE"
NOTIFY_SOCKET = "NOTIFY_SOCKET"
PULSE_SECONDS = 5
SILENT_SECONDS = 60
STALLED_SECONDS = 600  # far longer than any time-out, so that a slow cluster stalls nobody


class Signs:
    """A file's time, for a container's health check, and a word to systemd's watchdog."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child can vouch for its parent.
        self._file = os.environ.pop(ALIVE_FILE, "")
        self._socket = os.environ.pop(NOTIFY_SOCKET, "")

    def give(self) -> None:
        if self._socket:
            address = "\0" + self._socket[1:] if self._socket.startswith("@") else self._socket
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(b"WATCHDOG=1", socket.MSG_DONTWAIT, address)
        if self._file:
            with suppress(OSError):  # whoever asks is told that the file is missing or old
                Path(self._file).touch()


def why_not_alive() -> str:
    """Empty if the process that has the same `MOORAGE_ALIVE_FILE` lives."""
    if not (name := os.environ.get(ALIVE_FILE)):
        return f"Set {ALIVE_FILE} to the same file as the process has."
    try:
        silence = time.time() - Path(name).stat().st_mtime
    except OSError as error:
        return f"{name}: {error.strerror}. The process has not started, or can't write there."
    if silence > SILENT_SECONDS:
        return f"The process has not touched {name} for {silence:.0f} s. Restart it."
    return ""


class Stall:
    """Work has waited for a long time, and this process has done none of it."""

    def __init__(self, work_waits: Callable[[], bool], clock: Callable[[], float] = time.monotonic) -> None:
        self._work_waits, self._clock = work_waits, clock
        self._since = clock()

    def progress(self, **_: object) -> None:
        self._since = self._clock()

    def lasts(self) -> bool:
        if not self._work_waits():
            self.progress()
        return self._clock() - self._since > STALLED_SECONDS
