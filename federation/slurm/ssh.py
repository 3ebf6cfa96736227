"""Running a cluster's commands over one OpenSSH connection, to a host whose key is pinned."""

import atexit
import hashlib
import math
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from federation.slurm.access import Access
from federation.slurm.errors import Unreachable
from federation.slurm.shell import Reply, run_process, slurm_environment

CONNECTION_FAILED = 255
NOT_RUN = {124: "gave no answer in time", 126: "could not be started", 127: "is not on the PATH"}
# A login shell's start-up files may print things. The command's own output follows this.
MARK = "\x1e-moorage-\x1e"
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LC_ALL": "C"}
OPTIONS = {
    "BatchMode": "yes",
    "ControlMaster": "auto",
    # If we are killed, the connection closes by itself after this long.
    "ControlPersist": "300",
    "GlobalKnownHostsFile": "/dev/null",
    "HostKeyAlias": "cluster",
    "IdentitiesOnly": "yes",
    "LogLevel": "ERROR",
    "ServerAliveCountMax": "3",
    "ServerAliveInterval": "5",
    "StrictHostKeyChecking": "yes",
}
# This process's tunnels, by connection and then by name, each as ssh's -L takes it.
_forwards: dict[str, dict[str, str]] = {}


@cache
def _folder() -> Path:
    """This process's pinned keys and control sockets. In /tmp, because a socket's path must be short."""
    folder = Path(tempfile.mkdtemp(prefix="moorage-ssh-", dir="/tmp"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(close_connections)
    return folder


def close_connections() -> None:
    for path in _folder().glob("*.socket"):
        command = ["ssh", "-F", "/dev/null", "-S", str(path), "-O", "exit", "cluster"]
        subprocess.run(command, env=ENVIRONMENT, capture_output=True, timeout=10)


def _free_port(host: str, preferred: int | None) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in dict.fromkeys((preferred or 0, 0)):
        try:
            with socket.create_server((host, port), family=family) as probe:
                return probe.getsockname()[1]
        except OSError as error:
            why = error.strerror
    raise Unreachable(f"The site worker can't listen on its tunnel_host, {host}: {why}")


class SshShell:
    def __init__(self, access: Access) -> None:
        self._access = access
        # A changed access file gets a new connection, so that a new pin is checked at once.
        self._name = hashlib.sha256(repr(access).encode()).hexdigest()[:20]

    def _ssh(self, timeout: float) -> list[str]:
        access, known_hosts = self._access, _folder() / f"{self._name}.key"
        if not known_hosts.exists():
            with tempfile.NamedTemporaryFile("w", dir=_folder(), delete=False) as draft:
                draft.write(f"cluster {access.ssh_host_key}\n")
            Path(draft.name).replace(known_hosts)
        options = OPTIONS | {
            "ConnectTimeout": math.ceil(timeout),
            "ControlPath": _folder() / f"{self._name}.socket",
            "UserKnownHostsFile": known_hosts,
        }
        # ssh would expand % and ${} in the key's own path.
        if not (key := _folder() / f"{self._name}.identity").is_symlink():
            with suppress(FileExistsError):
                key.symlink_to(Path(access.ssh_key).expanduser().absolute())
        login = ["-i", str(key), "-l", access.ssh_user, "-p", str(access.ssh_port)]
        return ["ssh", "-F", "/dev/null", "-T", *(f"-o{n}={v}" for n, v in options.items()), *login]

    def run(self, argv: Sequence[str], *, stdin: str = "", timeout: float) -> Reply:
        variables = map("=".join, slurm_environment(self._access).items())
        # Without a terminal, the far end isn't told when we give up, so it keeps the time too.
        command = shlex.join(["env", "-i", *variables, "timeout", "-k", "2", f"{timeout:g}", *argv])
        remote = f"printf {MARK}; printf {MARK} >&2; cd / && exec {command}"
        host = self._access.ssh_host
        reply = run_process([*self._ssh(timeout), "--", host, remote], ENVIRONMENT, stdin, timeout + 3)
        _, reached, output = reply.output.partition(MARK)
        errors = reply.errors.rpartition(MARK)[2]
        if "Host key verification failed" in errors and not reached:
            raise Unreachable(f"The host key of {host} is not the ssh_host_key in its access file")
        if not reached or reply.status == CONNECTION_FAILED:
            raise Unreachable(f"SSH to {host} failed: {' '.join(errors.split())[-500:] or 'it was cut off'}")
        if reply.status in NOT_RUN:
            raise Unreachable(f"{argv[0]} {NOT_RUN[reply.status]} on {host}")
        return Reply(reply.status, output, errors)

    def _control(self, order: str, forward: str, timeout: float) -> Reply:
        command = [*self._ssh(timeout), "-O", order, "-L", forward, "--", self._access.ssh_host]
        return run_process(command, ENVIRONMENT, "", timeout)

    def forward(self, name: str, host: str, port: int, preferred: int | None, timeout: float) -> int:
        """Listen on tunnel_host for a port that the cluster can reach. It replaces any tunnel so named."""
        self.run(["true"], timeout=timeout)  # opens the connection, if it has dropped
        self.cancel_forwards(name.__eq__, timeout)
        near = _free_port(self._access.tunnel_host, preferred)
        forward = f"[{self._access.tunnel_host}]:{near}:[{host}]:{port}"
        if (reply := self._control("forward", forward, timeout)).status:
            raise Unreachable(f"SSH could not open a tunnel: {' '.join(reply.errors.split())[-300:]}")
        _forwards.setdefault(self._name, {})[name] = forward
        return near

    def cancel_forwards(self, unwanted: Callable[[str], bool], timeout: float) -> None:
        forwards = _forwards.get(self._name, {})
        for name in list(filter(unwanted, forwards)):
            self._control("cancel", forwards.pop(name), timeout)  # it fails if the connection took it along
