"""What a cluster is to be, whichever kind of file said so."""

from dataclasses import dataclass, field
from enum import StrEnum


class InventoryError(Exception):
    """It names the row or the key, and says what to write instead."""


class Role(StrEnum):
    CONTROLLER = "controller"  # slurmctld, slurmdbd and MariaDB, and where the site worker logs in
    COMPUTE = "compute"
    LOGIN = "login"
    STORAGE = "storage"  # the NFS server of a small site


@dataclass(frozen=True, slots=True, kw_only=True)
class Host:
    name: str
    address: str = ""  # by default, its name resolves
    roles: frozenset[Role] = frozenset({Role.COMPUTE})
    cpus: int = 0
    sockets: int = 0  # unknown
    threads_per_core: int = 1
    memory_mb: int = 0
    gpu_model: str = ""
    gpus: int = 0
    gpu_vendor: str = ""  # nvidia, amd, or placeholder for a trial with no driver
    gpu_files: str = ""  # as gres.conf takes them, where they aren't the vendor's usual ones
    switch: str = ""
    fabric_address: str = ""  # with its prefix's length
    ssh_port: int = 22
    host_key: str = ""  # as in its .pub file
    bmc: str = ""  # with one, its operating system can be installed
    bmc_fingerprint: str = ""  # the SHA-256 of its certificate
    mac: str = ""  # of the port that has its address
    disk: str = ""  # the one to install on
    cloud: bool = False  # it runs only while Slurm's power saving wants it
    cloud_id: str = ""  # what its provider calls it; by default, its name


@dataclass(frozen=True, slots=True)
class Switch:
    name: str
    uplink: str = ""  # the switch above it


@dataclass(frozen=True, slots=True, kw_only=True)
class Cloud:
    """Commands for one machine, run on the controller. {name} and {id} stand for the host's."""

    start: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    idle_seconds: int = 600
    start_seconds: int = 900  # until its slurmd must have registered
    stop_seconds: int = 180


@dataclass(frozen=True, slots=True, kw_only=True)
class Mount:
    kind: str  # nfs, cephfs or lustre
    source: str
    path: str
    options: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Inventory:
    cluster: str
    hosts: tuple[Host, ...]
    region: str = ""
    ssh_user: str = "root"  # or an account that may sudo without a password
    shared: str = "/shared"  # every host has it: from the storage host, or as one of the mounts
    mounts: tuple[Mount, ...] = ()
    fabric: str = ""  # infiniband or roce
    fabric_interface: str = ""
    time_servers: tuple[str, ...] = ()
    users: tuple[tuple[str, int], ...] = ()  # names and uids, beside the accounts that Moorage makes
    containers: bool = False  # Enroot and Pyxis
    live: bool = False  # its nodes can make live moves
    cgroups: bool = True  # off only for a trial in containers or chroots
    kubernetes: bool = False  # its nodes can be lent
    switches: tuple[Switch, ...] = ()  # where none are listed, they are those that hosts name
    cloud: Cloud = Cloud()
    notes: tuple[str, ...] = field(default=(), compare=False)  # what the reader passed over, to be shown

    def having(self, role: Role) -> tuple[Host, ...]:
        return tuple(host for host in self.hosts if role in host.roles)

    @property
    def controller(self) -> Host:
        return self.having(Role.CONTROLLER)[0]

    @property
    def work_root(self) -> str:
        return f"{self.shared}/moorage/work"
