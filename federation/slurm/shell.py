"""Running a command where a cluster's Slurm commands are."""

import os
import select
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from federation.slurm.access import Access
from federation.slurm.errors import Unreachable

MOST_BYTES = 1 << 30  # of one answer


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    output: str
    errors: str


class Shell(Protocol):
    def run(self, argv: Sequence[str], *, stdin: str = "", timeout: float) -> Reply:
        """Raises Unreachable when the command can't be started or takes too long."""


def slurm_environment(access: Access) -> dict[str, str]:
    """All that a command sees, so that none of the site worker's secrets reach a cluster."""
    environment = {"PATH": access.path, "LC_ALL": "C", "TZ": "UTC", "SLURM_TIME_FORMAT": "%s"}
    if access.slurm_conf:
        environment["SLURM_CONF"] = access.slurm_conf
    return environment


def run_process(argv: Sequence[str], environment: dict[str, str], stdin: str, timeout: float) -> Reply:
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            cwd="/",
            start_new_session=True,
        )
    except OSError as error:
        raise Unreachable(f"{argv[0]} could not be started: {error.strerror}") from error
    try:
        output, errors = _exchange(process, stdin.encode(), timeout)
    except (subprocess.TimeoutExpired, OverflowError) as error:
        _stop(process)
        flooded = isinstance(error, OverflowError)
        fault = f"said over {MOST_BYTES >> 20:,} MiB" if flooded else f"gave no answer in {timeout:g} s"
        raise Unreachable(f"{os.path.basename(argv[0])} {fault}") from None
    return Reply(process.returncode, output.decode(errors="replace"), errors.decode(errors="replace"))


def _exchange(process: subprocess.Popen[bytes], given: bytes, timeout: float) -> tuple[bytearray, bytearray]:
    """As `communicate`, but an answer that never ends can't fill the memory of a site worker's host."""
    assert process.stdin
    assert process.stdout
    assert process.stderr
    deadline, unsent, output, errors = time.monotonic() + timeout, memoryview(given), bytearray(), bytearray()
    pipe, process.stdin = process.stdin, None  # it is closed here, and `communicate` would flush it
    with pipe, selectors.PollSelector() as pipes:
        pipes.register(pipe, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ, output)
        pipes.register(process.stderr, selectors.EVENT_READ, errors)
        while pipes.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired(process.args, timeout)
            for key, _ in pipes.select(left):
                if key.fileobj is pipe:
                    try:
                        unsent = unsent[os.write(key.fd, unsent[: select.PIPE_BUF]) :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        pipes.unregister(pipe)
                        pipe.close()
                elif piece := os.read(key.fd, 1 << 16):
                    key.data.extend(piece)
                else:
                    pipes.unregister(key.fileobj)
            if len(output) + len(errors) > MOST_BYTES:
                raise OverflowError
    process.wait(max(0, deadline - time.monotonic()))
    process.stdout.close()
    process.stderr.close()
    return output, errors


def _stop(process: subprocess.Popen[bytes]) -> None:
    # TERM comes first because sudo passes it on to a command that we may not signal ourselves.
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
            return


class LocalShell:
    """For a site worker on a host of the cluster."""

    def __init__(self, access: Access) -> None:
        self._environment = slurm_environment(access)

    def run(self, argv: Sequence[str], *, stdin: str = "", timeout: float) -> Reply:
        return run_process(argv, self._environment, stdin, timeout)
