"""Redis, with its append-only file on."""

import socket
from pathlib import Path

from portal.sandbox import programs
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.ports import HOST
from portal.sandbox.service import Service


class Redis(Service):
    def __init__(self, root: Path, port: int, password: str) -> None:
        super().__init__(root, "redis", [port])
        self.folder = root / "redis"
        self.port = port
        self.password = password
        self.url = f"redis://:{password}@{HOST}:{port}/0"

    def launch(self) -> None:
        make_folder(self.folder, 0o700)
        lines = [
            f"bind {HOST}",
            f"port {self.port}",
            f"requirepass {self.password}",
            "appendonly yes",
            'save ""',
        ]
        conf = write_file(self.folder / "redis.conf", "\n".join(lines) + "\n", 0o600)
        self.spawn([programs.find("redis-server"), conf, "--dir", self.folder])

    def is_ready(self) -> bool:
        # It accepts connections while it is still loading its data, but answers no PING.
        try:
            with socket.create_connection((HOST, self.port), timeout=2) as connection:
                connection.sendall(f"AUTH {self.password}\r\nPING\r\n".encode())
                with connection.makefile("rb") as replies:
                    return [replies.readline(), replies.readline()] == [b"+OK\r\n", b"+PONG\r\n"]
        except OSError:
            return False
