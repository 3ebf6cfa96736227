"""Listening, with the options that a gateway needs of its server and its sockets."""

import gc
import resource
import socket

import uvicorn

from inference.gateway.app import Gateway
from inference.gateway.calls import READER_SECONDS
from inference.gateway.protocol import Protocol
from tenants.draining import KEEP_ALIVE_SECONDS, DrainingServer

BACKLOG = 4096
DRAIN_SECONDS = 30


def server_of(gateway: Gateway, drain_seconds: int = DRAIN_SECONDS, notice: int = 0) -> uvicorn.Server:
    def unready() -> None:
        gateway.draining = True

    config = uvicorn.Config(
        gateway,
        interface="asgi3",
        lifespan="on",
        http=Protocol,
        ws="none",
        backlog=BACKLOG,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    return DrainingServer(config, unready, notice)


def serve(
    gateway: Gateway, host: str, port: int, drain_seconds: int = DRAIN_SECONDS, notice: int = 0
) -> None:
    # Each stream takes two files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    # Without it, the connection of a client that never reads again could not be closed.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * READER_SECONDS)
    # A request leaves no cycles, and looking for them among thousands of open streams is slow.
    gc.set_threshold(20_000, 10, 10)
    server_of(gateway, drain_seconds, notice).run([listener])
