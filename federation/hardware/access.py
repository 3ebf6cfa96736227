"""Where a BMC is, and the login that may be sent there."""

import ipaddress
import json
import re
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from federation.hardware.bmc import BmcError, Declined

PORTS = {"https": 443, "http": 80, "ipmi": 623}
FORMS = "https://HOST, https://HOST/redfish/v1/Systems/NAME or ipmi://HOST"


@dataclass(frozen=True, slots=True)
class Address:
    scheme: str
    host: str
    port: int
    system: str = ""  # its path, where the BMC has several

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Its errors don't repeat the address, in which someone may have put a password."""
        if "@" in url:
            raise Declined("A BMC's address can't hold a login.")
        wrong = Declined(f"A BMC's address has the form {FORMS}.")
        try:
            parts = urlsplit(url.strip())
            host, port = parts.hostname or "", parts.port
        except ValueError:
            raise wrong from None
        path = re.fullmatch(r"(/redfish(/v1(?P<system>/Systems/[!-.0-~]+)?)?)?/?", parts.path)
        if parts.scheme not in PORTS or not re.fullmatch(r"[\w:][\w.:-]*", host, re.ASCII) or port == 0:
            raise wrong
        if not path or parts.query or parts.fragment or (parts.scheme == "ipmi" and path[1]):
            raise wrong
        return cls(parts.scheme, host, port or PORTS[parts.scheme], path[1] if path["system"] else "")


def parse_fingerprint(text: str) -> str:
    digits = text.strip().replace(":", "").lower()
    if digits and not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise Declined("A certificate's SHA-256 is 64 hexadecimal digits, with or without colons.")
    return digits


@dataclass(frozen=True, slots=True)
class Login:
    user: str = ""
    password: str = field(default="", repr=False)
    allow_http: bool = False
    hosts: tuple[str, ...] | None = None  # names and networks; None is any
    ca_file: str = ""
    cipher_suite: int | None = None  # IPMI's

    @classmethod
    def from_json(cls, content: bytes) -> "Login":
        try:
            given = json.loads(content)
        except (ValueError, RecursionError):
            raise ValueError("it isn't JSON") from None
        if not isinstance(given, dict) or not {"user", "password"} <= set(given):
            raise ValueError('it needs "user" and "password"')
        kinds = {"user": str, "password": str, "allow_http": bool, "hosts": list, "ca_file": str}
        kinds["cipher_suite"] = int
        if not set(given) <= set(kinds):
            raise ValueError(f"it may have only {', '.join(kinds)}")
        for name, value in given.items():
            if not isinstance(value, kinds[name]) or (isinstance(value, str) and not value.isprintable()):
                raise ValueError(f'"{name}" has the wrong form')
        if "hosts" in given:
            given["hosts"] = tuple(str(host).lower() for host in given["hosts"])
        return cls(**given)

    def may_go_to(self, name: str, address: str) -> bool:
        if self.hosts is None or name in self.hosts:
            return True
        for network in self.hosts:
            with suppress(ValueError):
                if ipaddress.ip_address(address) in ipaddress.ip_network(network, strict=False):
                    return True
        return False


@dataclass(frozen=True, slots=True)
class Access:
    address: Address
    login: Login
    fingerprint: str = ""
    verify: bool = True
    timeout: float = 10  # for one request

    def resolve(self) -> list[str]:
        """Connect to these and not to the name, so that what was checked is what is reached."""
        host = self.address.host
        if self.address.scheme == "http" and not self.login.allow_http:
            raise Declined('Its login is not sent over plain HTTP. Use https://, or set "allow_http".')
        try:
            found = [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
        except (OSError, UnicodeError):
            raise BmcError(f"The name {host} can't be resolved.") from None
        if allowed := [address for address in found if self.login.may_go_to(host, address)]:
            return allowed
        raise Declined(f'Its login may not be sent to {host}: see "hosts" in its secret file.')

    def hide(self, text: str) -> str:
        """A BMC may repeat what it was sent."""
        return text.replace(self.login.password, "***") if self.login.password else text
