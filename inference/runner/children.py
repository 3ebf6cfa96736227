"""The processes that a runner starts, their last words, and making sure that none outlives it."""

import collections
import contextlib
import ctypes
import os
import re
import signal
import subprocess
import threading
import time
from typing import Deque, Dict, Iterator, List, Mapping, Sequence, Set

from inference.runner.plan import Failure

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
COMPLAINT = re.compile(r"error|exception|fatal|out of memory|not found", re.IGNORECASE)
# What engines and srun add after the line that gives the cause.
AFTERWORD = re.compile(r"exiting due to|See root cause|^srun: error: .*task \d|^Traceback")
# Of a discreet child's output only these words are kept: they tell what kind of trouble it had.
TROUBLE = re.compile(
    r"out of memory|oom.kill|(?:CUDA|HIP|ROCm|NCCL) error|GGML_ASSERT|Segmentation fault"
    r"|\b[A-Za-z]{2,30}Error\b"
)

_prctl = ctypes.CDLL(None).prctl
_starting = threading.Lock()
_started: Set[int] = set()


class Child:
    def __init__(self, argv: Sequence[str], environment: Mapping[str, str], shielded: bool = False) -> None:
        """A shielded child doesn't hear TERM, which Slurm sends to every process of a job that it ends."""

        def prepare() -> None:
            _prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
            signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM] if shielded else [])

        self.discreet = False
        self._stop_signal = signal.SIGINT if shielded else signal.SIGTERM
        self._tail: Deque[str] = collections.deque(maxlen=200)
        try:
            with _starting:
                self.process = subprocess.Popen(
                    argv,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                    preexec_fn=prepare,
                )
                _started.add(self.process.pid)
        except FileNotFoundError:
            raise Failure(f"There is no {argv[0]} on the job's PATH. Install it on the cluster.") from None
        except OSError as error:
            raise Failure(f"{argv[0]} can't be started: {error.strerror}.") from None
        self._copying = threading.Thread(target=self._copy_output, daemon=True)
        self._copying.start()

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def ending(self) -> str:
        code = self.process.returncode
        return f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"

    def output(self) -> List[str]:
        self._copying.join(0.5 if self.has_ended() else 0)
        return [line for line in self._tail.copy() if line]

    def last_words(self) -> str:
        lines = self.output()
        complaints = [line for line in lines if COMPLAINT.search(line) and not AFTERWORD.search(line)]
        return (complaints or lines or ["It printed nothing."])[-1]

    def stop(self, seconds: float) -> None:
        if not self.has_ended():
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, self._stop_signal)
            # The whole group, since a shell ends at once and leaves its command to finish.
            deadline = time.monotonic() + seconds
            while descendants() and time.monotonic() < deadline:
                time.sleep(0.02)
        kill_all()
        self.process.poll()
        self._copying.join(0.5)

    def _copy_output(self) -> None:
        pipe = self.process.stdout
        assert pipe
        for line in iter(lambda: pipe.readline(8192), b""):
            text = re.sub(r"\x1b\[[0-9;]*m", "", line.decode("utf-8", "replace")).strip()
            if self.discreet:
                text = ", ".join(TROUBLE.findall(text)[:3])
                line = f"moorage: The engine speaks of: {text}\n".encode() if text else b""
            else:
                self._tail.append(text)
            # With the log's disk full, the pipe must still be emptied.
            with contextlib.suppress(OSError):
                os.write(1, line)


def adopt_orphans() -> None:
    """Keep whatever daemonises below this process, where `descendants` finds it."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_orphans() -> None:
    with _starting, contextlib.suppress(ChildProcessError):
        while True:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if not ended or ended.si_pid in _started:
                return
            os.waitpid(ended.si_pid, 0)


def parents() -> Dict[int, int]:
    """The parent of each living process."""
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        fields = about(int(name), "stat").rpartition(b")")[2].split()
        if fields and fields[0] != b"Z":
            found[int(name)] = int(fields[1])
    return found


def about(pid: int, what: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{what}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def ancestry(pid: int, parent_of: Mapping[int, int]) -> Iterator[int]:
    """The process, its parent, and so on."""
    for _ in range(len(parent_of)):
        if pid not in parent_of:
            return
        yield pid
        pid = parent_of[pid]


def descendants() -> List[int]:
    parent_of, own = parents(), os.getpid()
    return [pid for pid in parent_of if pid != own and own in ancestry(pid, parent_of)]


def kill_all() -> None:
    """Again and again, since a process may fork as it is being killed."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        left = descendants()
        if not left:
            return
        for pid in left:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
