"""munge, with which Slurm's daemons and commands prove who they are."""

import secrets
import socket
from pathlib import Path

from portal.sandbox import programs
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.service import Service


class Munge(Service):
    def __init__(self, root: Path) -> None:
        super().__init__(root, "munge")
        self.folder = root / "munge"
        self.socket = self.folder / "socket"

    def launch(self) -> None:
        make_folder(self.folder)
        key = self.folder / "key"
        if not key.exists():
            write_file(key, secrets.token_hex(64), 0o600)
        self.spawn(
            [
                programs.find("munged"),
                "--foreground",
                # Without this it insists that every user of the machine can reach its socket.
                "--force",
                f"--socket={self.socket}",
                f"--key-file={key}",
                f"--pid-file={self.folder}/pid",
                f"--seed-file={self.folder}/seed",
            ],
            env=programs.loopback_hostname(),
        )

    def is_ready(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0
