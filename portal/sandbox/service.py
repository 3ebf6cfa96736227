"""A daemon that outlives the command that started it, and that a later command can find again."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from portal.sandbox import ports, processes, programs
from portal.sandbox.errors import SandboxError
from portal.sandbox.files import make_folder

# Children inherit this variable, which is how those of a killed daemon are recognised.
MARK = "MOORAGE_SANDBOX_SERVICE"
START_SECONDS = 180
# Longer than a command's own patience, so that its more telling message comes first.
RUN_SECONDS = 600
LOG_TAIL_LINES = 20

# Set to make every thread that is waiting for a service give up.
interrupted = threading.Event()


class Service:
    stop_signal = signal.SIGTERM
    stop_seconds = 15.0

    def __init__(self, root: Path, name: str, listens_on: Sequence[int] = ()) -> None:
        self.name = name
        self.ports = tuple(listens_on)
        self.log = root / "logs" / f"{name}.log"
        self._record = root / "run" / f"{name}.pid"
        self._child: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        """Prepare the daemon's files and `spawn` it."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        return all(map(ports.accepts, self.ports))

    def is_running(self) -> bool:
        return processes.recorded(self._record) is not None

    def start(self) -> None:
        """Return once the service answers. One that already runs is left as it is."""
        if not self.is_running():
            self.stop(kill=True)
            make_folder(self.log.parent)
            make_folder(self._record.parent)
            self.launch()
        self.wait_for(self.is_ready)

    def stop(self, kill: bool = False) -> None:
        leader = processes.recorded(self._record)
        known = self.members()
        if leader and not kill:
            processes.send([leader], self.stop_signal)
            processes.wait_until_gone([leader], self.stop_seconds)
        processes.kill_all(lambda: processes.with_descendants(known) | self.members())
        self._record.unlink(missing_ok=True)
        if self._child:
            self._child.poll()

    def members(self) -> set[psutil.Process]:
        leader = processes.recorded(self._record)
        return processes.with_descendants(self.marked() | ({leader} if leader else set()))

    def marked(self) -> set[psutil.Process]:
        mark = self._mark()

        def carries_mark(process: psutil.Process) -> bool:
            environment = process.environ()
            # A job may have inherited the mark of whatever submitted it.
            return environment.get(MARK) == mark and "SLURM_JOB_ID" not in environment

        return processes.matching(carries_mark)

    def environment(self) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in ("HOME", "TZ") if name in os.environ}
        return {**inherited, "PATH": programs.search_path(), "LANG": "C.UTF-8"}

    def spawn(self, command: Sequence[str | Path], **options: Any) -> None:
        self._child = self._open(command, **options)
        processes.record(self._record, self._child.pid)

    def run(
        self, command: Sequence[str | Path], stdin: str = "", needs: Sequence["Service"] = (), **options: Any
    ) -> str:
        """Run a command to its end as part of this service. Returns its output if that was asked for."""
        with self._open(command, stdin=subprocess.PIPE, **options) as child:
            deadline = time.monotonic() + RUN_SECONDS
            unsent: bytes | None = stdin.encode()
            while True:
                try:
                    output, _ = child.communicate(unsent, timeout=0.5)
                    break
                except subprocess.TimeoutExpired:
                    unsent = None
                ended = [service for service in needs if not service.is_running()]
                if ended or interrupted.is_set() or time.monotonic() > deadline:
                    os.killpg(child.pid, signal.SIGKILL)
                    if ended:
                        raise ended[0].failure("ended as it was starting")
                    raise self.failure(f"did not finish within {RUN_SECONDS} seconds")
        if child.returncode:
            raise self.failure(f"failed with exit status {child.returncode}")
        return (output or b"").decode()

    def answer(self, command: Sequence[str | Path]) -> str | None:
        """What a client command prints, or None if it fails."""
        try:
            done = subprocess.run(
                command, env=self.environment(), cwd="/", capture_output=True, text=True, timeout=5
            )
        except subprocess.TimeoutExpired:
            return None
        return None if done.returncode else done.stdout

    def wait_for(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not interrupted.is_set() and time.monotonic() < deadline:
            if not self.is_running():
                raise self.failure("ended as it was starting")
            if condition():
                return
            time.sleep(0.1)
        raise self.failure(f"was not ready within {START_SECONDS} seconds")

    def failure(self, what: str) -> SandboxError:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 8192))
            tail = log.read().decode(errors="replace").splitlines()[-LOG_TAIL_LINES:]
        lines = "".join(f"\n  {line}" for line in tail)
        return SandboxError(f"{self.name} {what}. The end of {self.log.resolve()}:{lines}")

    def _mark(self) -> str:
        return str(self._record.resolve())

    def _open(self, command: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
        make_folder(self.log.parent)
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                env={**self.environment(), **options.pop("env", {}), MARK: self._mark()},
                cwd="/",
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options},
            )


def together(steps: Iterable[Callable[[], object]]) -> None:
    """Run the steps at once. When all have ended, raise the first one's error, if any."""
    with ThreadPoolExecutor(max_workers=32) as pool:
        futures = [pool.submit(step) for step in steps]
    for future in futures:
        future.result()
