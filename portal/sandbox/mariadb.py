"""MariaDB, in which slurmdbd keeps Slurm's accounting."""

import os
import shutil
import socket
from collections.abc import Sequence
from pathlib import Path

from portal.sandbox import programs
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.ports import HOST
from portal.sandbox.service import Service

SMALL_AND_QUICK = [
    "--innodb-buffer-pool-size=32M",
    "--innodb-log-file-size=16M",
    "--innodb-log-buffer-size=4M",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-file-per-table=0",
    "--innodb-use-native-aio=0",
    "--innodb-lock-wait-timeout=900",
    "--aria-pagecache-buffer-size=2M",
    "--key-buffer-size=1M",
    "--performance-schema=0",
]


class MariaDB(Service):
    user = "slurm"

    def __init__(self, root: Path, port: int, password: str, databases: Sequence[str]) -> None:
        super().__init__(root, "mariadb", [port])
        self.folder = root / "mariadb"
        self.port = port
        self.password = password
        self.databases = databases

    def launch(self) -> None:
        make_folder(self.folder, 0o700)
        # Servers that share a folder for temporary tables delete each other's as they start.
        common = [f"--tmpdir={make_folder(self.folder / 'tmp')}", *SMALL_AND_QUICK]
        if os.geteuid() == 0:
            common.append("--user=root")
        data = self.folder / "data"
        if not data.exists():
            new = self.folder / "new"
            shutil.rmtree(new, ignore_errors=True)
            flags = ["--auth-root-authentication-method=socket", "--skip-test-db", "--skip-name-resolve"]
            self.run(
                [programs.find("mariadb-install-db"), "--no-defaults", f"--datadir={new}", *flags, *common]
            )
            new.rename(data)
        account = f"'{self.user}'@'{HOST}'"
        statements = [f"CREATE OR REPLACE USER {account} IDENTIFIED BY '{self.password}';\n"]
        for database in self.databases:
            # slurmdbd would create it, but with Debian 13's client library every query then fails.
            statements.append(f"CREATE DATABASE IF NOT EXISTS `{database}`;\n")
            statements.append(f"GRANT ALL ON `{database}`.* TO {account};\n")
        grants = write_file(self.folder / "grants.sql", "".join(statements), 0o600)
        self.spawn(
            [
                programs.find("mariadbd"),
                "--no-defaults",
                f"--datadir={data}",
                f"--socket={self.folder}/socket",
                f"--pid-file={self.folder}/pid",
                f"--bind-address={HOST}",
                f"--port={self.port}",
                f"--init-file={grants}",
                "--skip-name-resolve",
                *common,
            ]
        )

    def is_ready(self) -> bool:
        # It listens early, but greets a client only once the grants are in place.
        try:
            with socket.create_connection((HOST, self.port), timeout=2) as connection:
                return bool(connection.recv(1))
        except OSError:
            return False
