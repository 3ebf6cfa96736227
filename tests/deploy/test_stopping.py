import signal
import socket
import threading

import httpx
import uvicorn

from portal import health
from tenants.draining import DrainingServer
from tests.support.waiting import until


def test_a_server_says_that_it_is_not_ready_while_it_still_serves(monkeypatch):
    async def page(scope, receive, send):
        await health.reply(send, 200, "a page")

    monkeypatch.setattr(health, "draining", threading.Event())
    config = uvicorn.Config(health.Probes(page), lifespan="off", log_config=None)
    server = DrainingServer(config, health.draining.set, notice=3600)
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    with httpx.Client(
        base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60
    ) as http:
        server.handle_exit(signal.SIGTERM, None)
        assert [http.get(path).status_code for path in ("/readyz", "/livez", "/")] == [503, 200, 200]
        assert not server.should_exit
    server.handle_exit(signal.SIGTERM, None)
    until(lambda: not thread.is_alive(), "a second TERM to end the notice")
