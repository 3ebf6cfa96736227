"""The address on which a destination listens."""

from __future__ import annotations

import ctypes
import ipaddress
import os
import socket
from typing import Sequence

from moorage_handoff.errors import HandoffError


class _Interface(ctypes.Structure):
    """The start of struct ifaddrs."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


_UP = 1
_PLACES = {socket.AF_INET: (4, 4), socket.AF_INET6: (8, 16)}  # of the address in a sockaddr


def own_addresses() -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    libc, first, found = ctypes.CDLL(None), ctypes.c_void_p(), []
    if libc.getifaddrs(ctypes.byref(first)):
        raise HandoffError("This node's network addresses can't be listed.")
    at = first.value
    while at:
        interface = _Interface.from_address(at)
        if interface.address and interface.flags & _UP:
            family = ctypes.c_ushort.from_address(interface.address).value
            for offset, size in [place for known, place in _PLACES.items() if known == family]:
                found.append(ipaddress.ip_address(ctypes.string_at(interface.address + offset, size)))
        at = interface.next
    libc.freeifaddrs(first)
    return found


def listening_address(fabric: Sequence[str]) -> str:
    if not fabric:
        host = os.environ.get("MOORAGE_RUNNER_HOST") or socket.gethostname()
        try:
            answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except OSError:
            raise HandoffError(f"The name {host} has no address; give the link a fabric network.") from None
        return str(min(answers, key=lambda answer: answer[0] != socket.AF_INET)[4][0])
    addresses = own_addresses()
    for network in (ipaddress.ip_network(text, strict=False) for text in fabric):
        for address in addresses:
            if address in network:
                return str(address)
        if network.is_loopback:  # all of them are this node's, though only one is listed
            return str(next(iter(network.hosts()), network.network_address))
    raise HandoffError(f"Node {socket.gethostname()} has no address on the fabric, {', '.join(fabric)}.")
