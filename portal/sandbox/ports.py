"""TCP ports on loopback."""

import socket

HOST = "127.0.0.1"


def hold(port: int) -> socket.socket:
    """Keep outgoing connections off the port until its server has bound it too. Raises OSError if taken."""
    holder = socket.socket()
    # As the servers do, which also lets a port whose last connections are still closing count as free.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((HOST, port))
    except OSError:
        holder.close()
        raise
    return holder


def is_free(port: int) -> bool:
    try:
        hold(port).close()
    except OSError:
        return False
    return True


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((HOST, port)) == 0
