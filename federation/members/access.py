import ipaddress
import json
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from federation.slurm.access import read_access


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberAccess:
    """The address is kept with the token, so that nobody can redirect it by writing to the database."""

    url: str
    token: str = field(repr=False)
    project: str = ""  # needed only if the token may submit to several
    ca_file: str = ""  # by default, the public authorities are trusted

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        plain = self.url.isascii() and self.url.isprintable() and not set(self.url) & set(" ?#@")
        if not (plain and parts.scheme in ("http", "https") and parts.hostname) or parts.port == 0:
            raise ValueError("url must be written as https://HOST")
        if parts.scheme == "http" and not _is_loopback(parts.hostname):
            raise ValueError("url must begin with https://, since the token and users' scripts go there")
        if not (self.token and self.token.isascii() and self.token.isprintable()) or " " in self.token:
            raise ValueError("token is not a token")

    @classmethod
    def from_json(cls, text: str) -> Self:
        return read_access(cls, text, whose="another Moorage's")


def is_a_members(text: str) -> bool:
    """Whether an access file is meant for another Moorage, and not for a Slurm cluster."""
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(values, dict) and "url" in values
