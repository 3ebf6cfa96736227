"""The portal under uvicorn, in a thread, for a browser. Rows that it reads have to be `committed`."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from portal.asgi import application
from portal.hardening.server import BOUNDS
from tests.support.browser import Visit


@contextmanager
def running_portal():
    """Yields its port."""
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(
        uvicorn.Config(application, lifespan="off", log_config=None, timeout_graceful_shutdown=1, **BOUNDS)
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        thread.join()


def visit_as(browser, port, client, **options):
    """With the host and the session of a signed-in test client."""
    url = f"http://{client.defaults['HTTP_HOST']}:{port}"
    visit = Visit(browser, url, **options)
    visit.context.add_cookies([{"name": n, "value": c.value, "url": url} for n, c in client.cookies.items()])
    return visit
