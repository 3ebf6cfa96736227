"""One site worker for each access file in a folder, as files come and go. It loads no Django."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from federation.members.access import MemberAccess, is_a_members
from federation.slurm.access import Access
from portal.operations.liveness import Signs

LOOK_SECONDS = 1.0
REST_SECONDS = 5.0  # between two starts of one that keeps dying
STOP_SECONDS = 60.0


def _command(cluster: str) -> Sequence[str]:
    return [sys.executable, "-P", "-m", "portal.cli", "serve", "site", "--", cluster]


class SiteWorkers:
    """Processes and not threads, so that one cluster's trouble is never another's."""

    def __init__(
        self, folder: Path, say: Callable[[str], None], command: Callable[[str], Sequence[str]] = _command
    ) -> None:
        self.folder, self.say, self.command = folder, say, command
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._leaving: list[subprocess.Popen[bytes]] = []
        self._started: dict[str, float] = {}
        self._faults: dict[str, str] = {}

    def _usable(self, path: Path) -> bool:
        try:
            (MemberAccess if is_a_members(text := path.read_text()) else Access).from_json(text)
        except (OSError, ValueError) as error:
            if self._faults.get(path.name) != str(error):
                self._faults[path.name] = str(error)
                self.say(f"{path} is not an access file: {error}")
            return False
        return True

    def look(self) -> None:
        files = {path.stem: path for path in self.folder.glob("*.json")}
        for name, worker in list(self.running.items()):
            if name not in files:
                worker.terminate()
                self._leaving.append(self.running.pop(name))
            elif worker.poll() is not None:
                self.say(f"The site worker of {name} ended with status {self.running.pop(name).returncode}.")
        self._leaving = [worker for worker in self._leaving if worker.poll() is None]
        now = time.monotonic()
        for name in sorted(files.keys() - self.running.keys()):
            if now >= self._started.get(name, -REST_SECONDS) + REST_SECONDS and self._usable(files[name]):
                self._started[name] = now
                self.running[name] = subprocess.Popen(self.command(name))

    def stop(self) -> None:
        workers = [*self.running.values(), *self._leaving]
        for worker in self.running.values():
            worker.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for worker in workers:
            try:
                worker.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()

    def run(self) -> None:
        stopping = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stopping.set())
        signs = Signs()
        try:
            self.look()
            while not stopping.wait(LOOK_SECONDS):
                signs.give()
                self.look()
        finally:
            self.stop()
