"""The real gateway, in a thread or in a process of its own. Rows that it reads have to be `committed`."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import httpx
from django.conf import settings
from django.db import connection

from inference.gateway.server import server_of
from inference.source import new_gateway
from tests.support import stack
from tests.support.waiting import until


def healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(url.replace("/v1", "/healthz"), trust_env=False, verify=False).status_code == 200
    return False


@contextmanager
def running_gateway(app=None):
    """Yields its URL, which ends in /v1."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    server = server_of(app or new_gateway(), drain_seconds=1)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    thread.start()
    try:
        until(lambda: healthy(url), "the gateway to start", pause=0.02)
        yield url
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def gateway_process(redis_url=None, log=None):
    """Yields the process, with its `url`."""
    port, db = stack.free_ports(), connection.settings_dict
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "portal.settings",
        "MOORAGE_SECRET_KEY": settings.SECRET_KEY,
        "MOORAGE_URL_BASE": settings.URL_BASE,
        "MOORAGE_DATABASE_URL": "postgres://{USER}:{PASSWORD}@{HOST}:{PORT}/{NAME}".format(**db),
        "MOORAGE_REDIS_URL": redis_url or settings.REDIS_URL,
        "MOORAGE_LOG_LEVEL": "DEBUG",
    }
    command = [sys.executable, "-m", "portal.cli", "serve", "gateway", "--port", str(port)]
    with subprocess.Popen(command, env=environment, stderr=log) as process:
        try:
            process.url = f"http://127.0.0.1:{port}/v1"
            until(lambda: healthy(process.url), "the gateway to start", pause=0.05)
            yield process
        finally:
            process.kill()
