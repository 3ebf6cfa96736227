"""Running a command where a cluster's Slurm commands are."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from federation.slurm.access import Access
from federation.slurm.errors import Unreachable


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
        output, errors = process.communicate(stdin.encode(), timeout)
    except subprocess.TimeoutExpired:
        _stop(process)
        raise Unreachable(f"{os.path.basename(argv[0])} gave no answer in {timeout:g} s") from None
    return Reply(process.returncode, output.decode(errors="replace"), errors.decode(errors="replace"))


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
