"""What the supervisor and the keeper say to each other: JSON, with descriptors."""

from __future__ import annotations

import array
import json
import signal
import socket
from typing import Any, Sequence

VERSION = 2
MOST_FDS = 250
PASSED_ON = [
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "URG", "XCPU")
]


class Refused(Exception):
    """Its message is a sentence for the job's owner."""


def tell(sock: socket.socket, message: Any, fds: Sequence[int] = ()) -> None:
    body = json.dumps(message).encode()
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
    sock.sendmsg([len(body).to_bytes(4, "big")], rights)
    sock.sendall(body)


def hear(sock: socket.socket) -> tuple[Any, list[int]]:
    head, rights, _, _ = sock.recvmsg(4, socket.CMSG_SPACE(4 * MOST_FDS), socket.MSG_CMSG_CLOEXEC)
    size, body = int.from_bytes(head, "big"), b""
    while len(body) < size <= 2**26 and (more := sock.recv(size - len(body), socket.MSG_WAITALL)):
        body += more
    if len(head) != 4 or len(body) != size:
        raise EOFError
    fds = [fd for _, kind, data in rights if kind == socket.SCM_RIGHTS for fd in array.array("i", data)]
    return json.loads(body), fds
