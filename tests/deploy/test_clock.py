"""Two real beats on one Redis. They need no database."""

import secrets
import shutil
from contextlib import ExitStack, suppress

from redis import RedisError

from portal.operations.pulse import BEAT_LOCK
from portal.sandbox.application import Process
from portal.sandbox.redis import Redis
from tenants import redis_clients
from tests.support import stack
from tests.support.waiting import PATIENCE_SECONDS, until


def test_a_waiting_beat_takes_over_though_redis_was_wiped_as_the_other_died():
    with stack.open_folder() as root, ExitStack() as cleanup:
        server = Redis(root, stack.free_ports(), secrets.token_hex(8))
        settings = {
            "MOORAGE_URL_BASE": "http://localhost",
            "MOORAGE_SECRET_KEY": "only for tests",
            "MOORAGE_DATABASE_URL": "postgres:///nonexistent",
            "MOORAGE_REDIS_URL": server.url,
        }
        first, second = (Process(root, name, ["portal.cli", "serve", "beat"], settings) for name in "ab")
        second.stop_seconds = PATIENCE_SECONDS
        for service in (server, first, second):
            cleanup.callback(service.stop, kill=True)
        redis = redis_clients.client(server.url)

        def ticked():
            with suppress(RedisError):
                return redis.llen("control")

        server.start()
        first.start()
        until(ticked, "the first to tick", explain=first.log.read_text)
        first.stop(kill=True)
        server.stop(kill=True)
        second.start()
        until(
            lambda: "waiting for Redis" in second.log.read_text(), "the second", explain=second.log.read_text
        )
        shutil.rmtree(server.folder)
        server.start()
        until(ticked, "the second to tick", explain=second.log.read_text)
        second.stop()
        assert not redis.exists(BEAT_LOCK)
