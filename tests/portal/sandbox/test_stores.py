"""PostgreSQL and Redis, in a folder that only its owner can enter."""

import stat

import psycopg
import pytest
import redis

from portal.sandbox.postgres import Postgres
from portal.sandbox.redis import Redis
from tests.portal.sandbox.observe import processes_using
from tests.support.stack import free_ports


def test_postgres_runs_unprivileged_under_a_private_folder_and_survives_a_kill(tmp_path):
    tmp_path.chmod(0o700)
    server = Postgres(tmp_path, free_ports(), "right")
    try:
        server.start()
        assert 0 not in {process.uids().effective for process in processes_using(tmp_path)}
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(server.url, password="wrong")
        with psycopg.connect(server.url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7")
        server.stop(kill=True)
        assert processes_using(tmp_path) == []
        server.start()
        with psycopg.connect(server.url) as connection:
            assert connection.execute("TABLE kept").fetchall() == [(7,)]
    finally:
        server.stop()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700


def test_redis_wants_its_password_and_survives_a_kill(tmp_path):
    server = Redis(tmp_path, free_ports(), "right")
    try:
        server.start()
        with (
            redis.Redis("127.0.0.1", server.port, retry=None) as stranger,
            pytest.raises(redis.AuthenticationError),
        ):
            stranger.get("kept")
        with redis.from_url(server.url) as client:
            client.set("kept", 7)
        server.stop(kill=True)
        server.start()
        with redis.from_url(server.url) as client:
            assert client.get("kept") == b"7"
    finally:
        server.stop()
