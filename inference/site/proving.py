"""Asking whatever listens at an address to prove that it is a replica."""

import socket

from inference.runner import proof, status
from scheduling.secrets import workload_secret

TIMEOUT = 2


def _line(connection: socket.socket, most: int = proof.LONGEST_LINE) -> bytes:
    """In a few reads, so that a stranger who sends a byte at a time can't hold the site worker up."""
    line = b""
    for _ in range(3):
        if not line.endswith(b"\n"):
            line += connection.recv(most)
    return line


def _hear(host: str, port: int, workload_id: str, purpose: str, most: int) -> bytes:
    """Empty if nothing answers there, or something else than the replica does."""
    greeting, nonce = proof.greeting(purpose)
    try:
        with socket.create_connection((host, port), TIMEOUT) as connection:
            connection.sendall(greeting)
            reply = proof.countersign(workload_secret(workload_id), nonce, _line(connection))
            if reply is None:
                return b""
            connection.sendall(reply)
            return _line(connection, most)
    except (OSError, TypeError, UnicodeError):
        return b""


def condition_at(host: str, port: int, workload_id: str, purpose: str = proof.WATCH) -> str:
    """The replica's own word for its condition, or nothing."""
    words = _hear(host, port, workload_id, purpose, proof.LONGEST_LINE).decode("ascii", "ignore").split()
    return words[-1] if words else ""


def status_at(host: str, port: int, workload_id: str) -> status.Status | None:
    return status.read(_hear(host, port, workload_id, proof.ASK, status.MOST_BYTES))
