"""The user's program: under the privileged part where the node has one that works, else a plain child."""

from __future__ import annotations

import io
import math
import os
import shlex
import signal
import socket
import stat
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Iterator, Sequence

from moorage_handoff.channel import shut
from moorage_live.abilities import abilities
from moorage_live.errors import LiveError, warn
from moorage_live.keeper.wire import VERSION, hear, tell
from moorage_live.output import Output
from moorage_live.processes import Processes

HELPER = "/usr/local/sbin/moorage-live"
GONE = "The program has ended."


@dataclass
class Exchange:
    socket: socket.socket
    incoming: io.BufferedReader
    answer: dict[str, Any] = field(default_factory=dict)  # once it is over


class Plain:
    """It can't be moved."""

    def __init__(self, abilities: dict[str, Any]) -> None:
        self.abilities = abilities
        self._process: subprocess.Popen[bytes] | None = None
        self._continued_at = -math.inf
        signal.signal(signal.SIGCONT, self._note_continued)

    def _note_continued(self, *_: object) -> None:
        self._continued_at = time.monotonic()

    @property
    def status(self) -> int | None:
        return self._process.poll() if self._process else None

    def start(self, argv: list[str]) -> None:
        try:
            self._process = subprocess.Popen(argv)
        except OSError as error:
            raise LiveError(f"{argv[0]} can't be run: {error.strerror}.") from None

    def signal(self, number: int) -> None:
        # Slurm ends a job with SIGCONT and SIGTERM to all of it, so the program has had that one.
        had = number == signal.SIGTERM and time.monotonic() - self._continued_at < 5
        if self._process and not had:
            self._process.send_signal(number)

    def drain(self) -> None:
        pass

    def kill(self) -> None:
        self.signal(signal.SIGKILL)


class Kept:
    """It lives under the keeper, and dies with it. One thread at a time may ask the keeper something."""

    def __init__(self, command: list[str]) -> None:
        self.status: int | None = None
        self._output = Output()
        self._socket, theirs = socket.socketpair()
        self._answers: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._speaking = threading.Lock()
        with theirs:
            self._sudo = subprocess.Popen([*command, "run"], stdin=theirs.fileno(), stdout=subprocess.DEVNULL)
        tell(self._socket, {"version": VERSION})
        found, fds = hear(self._socket)
        self.abilities, self.logs = abilities(found), self._output.ends
        self.root = fds[0] if fds else -1  # of the keeper's mount namespace
        self.processes = Processes(self.root)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        status = -signal.SIGKILL
        with suppress(EOFError, OSError):
            while "exit" not in (heard := hear(self._socket))[0]:
                self._answers.put({**heard[0], "fds": heard[1]})
            status = heard[0]["exit"]
        self.status = status
        self._answers.put({"error": GONE})

    def ask(self, verb: str, *fds: int, **details: Any) -> dict[str, Any]:
        self._request(verb, fds, details)
        return self._answer()

    @contextmanager
    def streaming(self, verb: str) -> Iterator[Exchange]:
        """For a verb that works on a socket, whose other end is served meanwhile."""
        ours, theirs = socket.socketpair()
        with ours, open(ours.fileno(), "rb", closefd=False) as incoming:
            with theirs:
                theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
                self._request(verb, [theirs.fileno()], {})
            try:
                yield (exchange := Exchange(ours, incoming))
            except Exception as error:
                shut(ours)
                why = self._answers.get().get("error")
                if why and isinstance(error, (EOFError, ConnectionError)):  # it hung up, and knows why
                    raise LiveError(why) from None
                raise
            shut(ours)
        exchange.answer = self._answer()

    def _request(self, verb: str, fds: Sequence[int], details: dict[str, Any]) -> None:
        if self.status is not None:
            raise LiveError(GONE)
        self._tell({"verb": verb, **details}, fds)

    def _answer(self) -> dict[str, Any]:
        if "error" in (answer := self._answers.get()):
            raise LiveError(answer["error"])
        return answer

    def _tell(self, message: dict[str, Any], fds: Sequence[int] = ()) -> None:
        with self._speaking, suppress(OSError):  # the listener reports that the keeper has gone
            tell(self._socket, message, fds)

    def start(self, argv: list[str]) -> None:
        os.umask(umask := os.umask(0o077))
        if stat.S_ISREG(os.fstat(0).st_mode):  # sbatch --input
            argv = ["/bin/sh", "-c", 'exec "$@" <"$0"', os.readlink("/proc/self/fd/0"), *argv]
        self.ask("start", *self.logs, argv=argv, env=dict(os.environ), cwd=os.getcwd(), umask=umask)

    def signal(self, number: int) -> None:
        self._tell({"signal": number})

    def drain(self) -> None:
        self._output.drain()

    def kill(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(subprocess.TimeoutExpired):
            self._sudo.wait(10)


def find_program() -> Kept | Plain:
    command = shlex.split(os.environ.get("MOORAGE_LIVE_HELPER", ""))
    why_not = f"The node has no {HELPER}. Its operator can install it."
    if command or os.path.exists(HELPER):
        try:
            kept = Kept(command or ["sudo", "-n", HELPER])
            if not kept.abilities["why_not"]:
                return kept
            kept.kill()
            return Plain(kept.abilities)
        except (EOFError, OSError):
            why_not = f"The job may not run {HELPER} through sudo. The node lacks its rule."
            warn(why_not)
    return Plain(abilities({"why_not": why_not}))
