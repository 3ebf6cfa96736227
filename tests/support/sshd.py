"""A real sshd on loopback, which lets the present user in with a key of its own."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from federation.slurm.driver import WRAPPER_SOURCE
from federation.slurm.ssh import close_connections
from tests.support import stack
from tests.support.waiting import until


def new_key(path: Path) -> str:
    """Returns the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


def install_wrapper(folder: Path) -> Path:
    for part in WRAPPER_SOURCE.parent.glob("as_user_*.py"):
        shutil.copy(part, folder)
    wrapper = shutil.copy(WRAPPER_SOURCE, folder / "moorage-as-user")
    wrapper.chmod(0o755)
    return wrapper


@dataclass
class Sshd:
    access: dict  # the keys of an access file that lead here
    log: Path

    def logins(self):
        return self.log.read_text().count("Accepted publickey")


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_sshd(port=None, **changes):
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # its service would, and none was started
    with stack.open_folder() as folder:
        port, host_key = port or stack.free_ports(), new_key(folder / "host")
        new_key(folder / "client")
        wrapper = install_wrapper(folder)
        settings = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": folder / "client.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
            "UsePAM": "no",
            # Start-up files that print things are common on login nodes.
            "ForceCommand": 'echo Welcome; echo "Disk is 91% full" >&2; eval "$SSH_ORIGINAL_COMMAND"',
            # The present user's own start-up files could do anything, and slowly.
            "SetEnv": f"HOME={folder}",
        } | changes
        (folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        command = ["/usr/sbin/sshd", "-D", "-f", folder / "config", "-E", folder / "log"]
        with subprocess.Popen(command) as daemon:
            try:
                until(lambda: _listening(port), "sshd", explain=(folder / "log").read_text)
                place = {"ssh_host": "127.0.0.1", "ssh_port": port, "ssh_user": getpass.getuser()}
                keys = {"ssh_key": str(folder / "client"), "ssh_host_key": host_key}
                yield Sshd(place | keys | {"wrapper": str(wrapper)}, folder / "log")
            finally:
                close_connections()
                daemon.terminate()
