"""PostgreSQL, with a superuser and a database that are both named `moorage`."""

import os
import pwd
import shutil
import signal
from pathlib import Path
from typing import Any

from portal.sandbox import programs
from portal.sandbox.errors import SandboxError
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.ports import HOST
from portal.sandbox.service import Service


class Postgres(Service):
    # A "fast" shutdown: on TERM it would wait for every client to leave.
    stop_signal = signal.SIGINT

    def __init__(self, root: Path, port: int, password: str, durable: bool = True) -> None:
        super().__init__(root, "postgres", [port])
        self.folder = root / "postgres"
        self.port = port
        self.password = password
        self.durable = durable
        self.url = f"postgres://moorage:{password}@{HOST}:{port}/moorage"

    def launch(self) -> None:
        make_folder(self.folder, 0o700)
        # An open folder can be reached through /proc by an account that can't enter its parents.
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            inside = f"/proc/self/fd/{descriptor}"
            options = {"pass_fds": [descriptor], **_unprivileged()}
            if not (self.folder / "data").exists():
                self._create(inside, options)
            # No server runs, but it would refuse to start if the old pid now belongs to something else.
            (self.folder / "data/postmaster.pid").unlink(missing_ok=True)
            settings = {
                "listen_addresses": HOST,
                "port": self.port,
                "unix_socket_directories": "",
                "max_connections": 200,
                "shared_buffers": "64MB",
                "dynamic_shared_memory_type": "mmap",
                "fsync": "on" if self.durable else "off",
            }
            flags = [f"--{name}={value}" for name, value in settings.items()]
            self.spawn([self._server(), "-D", f"{inside}/data", *flags], **options)
        finally:
            os.close(descriptor)

    def is_ready(self) -> bool:
        command = [str(Path(self._server()).with_name("pg_isready")), "-h", HOST, "-p", str(self.port)]
        return super().is_ready() and self.answer([*command, "-U", "moorage"]) is not None

    def _create(self, inside: str, options: dict[str, Any]) -> None:
        """Build the data under another name, so that an interrupted first start leaves nothing half made."""
        shutil.rmtree(self.folder / "new", ignore_errors=True)
        password = write_file(self.folder / "password", self.password, 0o600)
        for path in (self.folder, make_folder(self.folder / "new", 0o700), password):
            os.chown(path, options.get("user", -1), options.get("group", -1))
        flags = ["--username=moorage", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C.UTF-8"]
        flags += ["--no-sync", f"--pwfile={inside}/password"]
        self.run([programs.find("initdb"), "-D", f"{inside}/new", *flags], **options)
        self.run(
            [self._server(), "--single", "-F", "-D", f"{inside}/new", "-c", "exit_on_error=on", "postgres"],
            stdin="CREATE DATABASE moorage\n",
            **options,
        )
        password.unlink()
        (self.folder / "new").rename(self.folder / "data")

    def _server(self) -> str:
        """The release that made the data, since a newer one installed meanwhile couldn't read it."""
        made_by = self.folder / "data/PG_VERSION"
        release = made_by.read_text().strip() if made_by.exists() else None
        for folder in programs.postgres_folders():
            if folder.parent.name == release and (folder / "postgres").exists():
                return str(folder / "postgres")
        return str(Path(programs.find("initdb")).resolve().with_name("postgres"))


def _unprivileged() -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    for name in ("postgres", "nobody"):
        try:
            account = pwd.getpwnam(name)
        except KeyError:
            continue
        return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    raise SandboxError("PostgreSQL won't run as root. Add a `postgres` account, or run as an ordinary user.")
