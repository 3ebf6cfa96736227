"""Slurm's accounting daemon, which one or more clusters report to."""

from pathlib import Path

from portal.sandbox import programs
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.mariadb import MariaDB
from portal.sandbox.munge import Munge
from portal.sandbox.ports import HOST
from portal.sandbox.service import Service
from portal.sandbox.slurm_conf import render, unix_user


class Slurmdbd(Service):
    def __init__(self, root: Path, name: str, port: int, munge: Munge, mariadb: MariaDB) -> None:
        super().__init__(root, f"slurmdbd-{name}", [port])
        self.folder = root / "slurmdbd" / name
        self.database = name
        self.port = port
        self.munge = munge
        self.mariadb = mariadb

    def launch(self) -> None:
        make_folder(self.folder, 0o700)
        settings = {
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={self.munge.socket}",
            "DbdHost": "localhost",
            "DbdAddr": HOST,
            "DbdPort": self.port,
            "CommunicationParameters": "NoInAddrAny",
            "SlurmUser": unix_user(),
            "PidFile": self.folder / "pid",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": HOST,
            "StoragePort": self.mariadb.port,
            "StorageUser": self.mariadb.user,
            "StoragePass": self.mariadb.password,
            "StorageLoc": self.database,
        }
        write_file(self.folder / "slurmdbd.conf", render(settings), 0o600)
        # slurmdbd looks for its own file beside the one that SLURM_CONF names.
        environment = {"SLURM_CONF": str(self.folder / "slurm.conf"), **programs.loopback_hostname()}
        self.spawn([programs.find("slurmdbd"), "-D"], env=environment)
