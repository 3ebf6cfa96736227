"""Asking whatever listens at an address to prove that it is a replica."""

import socket

from inference.runner import proof
from scheduling.secrets import workload_secret

TIMEOUT = 2


def _line(connection: socket.socket) -> bytes:
    """In a few reads, so that a stranger who sends a byte at a time can't hold the site worker up."""
    line = b""
    for _ in range(3):
        if not line.endswith(b"\n"):
            line += connection.recv(proof.LONGEST_LINE)
    return line


def condition_at(host: str, port: int, workload_id: str, purpose: str = proof.WATCH) -> str:
    """The replica's own word for its condition. Empty if nothing answers there, or something else does."""
    greeting, nonce = proof.greeting(purpose)
    try:
        with socket.create_connection((host, port), TIMEOUT) as connection:
            connection.sendall(greeting)
            reply = proof.countersign(workload_secret(workload_id), nonce, _line(connection))
            if reply is None:
                return ""
            connection.sendall(reply)
            words = _line(connection).decode("ascii", "ignore").split()
    except (OSError, TypeError, UnicodeError):
        return ""
    return words[-1] if words else ""
