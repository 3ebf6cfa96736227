"""What an installation needs to know beside the inventory."""

from dataclasses import dataclass, field
from enum import StrEnum
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from federation.hardware.access import Login

AT_ONCE = 32


class InstallError(Exception):
    """It says which hosts, why, and what to do. It holds no secret."""


class Format(StrEnum):
    AUTOINSTALL = "autoinstall"  # Ubuntu Server
    KICKSTART = "kickstart"  # RHEL and Rocky
    PRESEED = "preseed"  # Debian
    CLOUD_INIT = "cloud-init"  # a system that is on the disk already, and has never booted


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    folder: Path  # each host's key and how far it got, kept between runs
    authorized_keys: tuple[str, ...]
    image: Path | None = None  # the distribution's own installer
    format: Format | None = None  # by default, the image's
    disk: str = ""  # for hosts that name none
    mirror: str = ""  # by default, the installer's choice
    subnet: IPv4Network | None = None  # without it, hosts use DHCP
    gateway: IPv4Address | None = None
    dns: tuple[IPv4Address, ...] = ()
    login: Login = field(default_factory=Login)
    verify_bmcs: bool = True
    media_host: str = ""  # where BMCs reach this host; by default, by the route to the first
    media_port: int = 8480
    media_certificate: Path | None = None
    seconds: float = 3600  # for one host
    at_once: int = AT_ONCE
