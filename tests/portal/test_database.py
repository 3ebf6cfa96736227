import threading
from concurrent.futures import ThreadPoolExecutor

import environ
import psycopg
import pytest
from django.db import connection
from psycopg_pool import ConnectionPool

from portal.database import described
from portal.database.base import DatabaseWrapper
from tests.support.waiting import PATIENCE_SECONDS, until


def options(url):
    return described(environ.Env.db_url_config(url), 16)["OPTIONS"]


def test_several_hosts_mean_the_one_that_takes_writes():
    assert options("postgres://u:p@one:5432,two:5432/moorage")["target_session_attrs"] == "read-write"
    assert "target_session_attrs" not in options("postgres://u:p@one/moorage")
    given = options("postgres://u:p@one,two/moorage?sslmode=require&connect_timeout=7")
    assert (given["sslmode"], given["connect_timeout"]) == ("require", 7)


@pytest.mark.django_db
def test_a_pool_of_dead_connections_fails_no_query():
    pool = {"min_size": 12, "timeout": 60}
    settings = connection.settings_dict | {"OPTIONS": {"application_name": "doomed", "pool": pool}}
    pooled = DatabaseWrapper(settings, "pooled")
    try:
        pooled.pool.open(wait=True, timeout=60)
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = %s",
                ["doomed"],
            )
            assert cursor.fetchall() == [(True,)] * 12
        with pooled.get_new_connection(pooled.get_connection_params()) as raw:
            assert raw.execute("SELECT 1").fetchone() == (1,)
    finally:
        pooled.close_pool()


@pytest.mark.django_db
def test_a_request_that_waits_through_a_promotion_is_served(caplog):
    promoted = threading.Event()

    def refuse_until_promoted(fresh):
        if not promoted.is_set():
            fresh.close()
            raise psycopg.OperationalError("The session is read-only.")

    ours = options("postgres://u:p@one,two/moorage")["pool"] | {"reconnect_timeout": 0.1}
    place = connection.get_connection_params()
    with (
        ConnectionPool(kwargs=place, configure=refuse_until_promoted, **ours) as pool,
        ThreadPoolExecutor(1) as client,
    ):
        request = client.submit(pool.getconn, PATIENCE_SECONDS)
        until(lambda: pool.get_stats()["requests_waiting"], "the request to wait")
        caplog.clear()
        until(lambda: caplog.text.count("failed after") >= 3, "the pool to give up, and begin afresh")
        promoted.set()
        with request.result() as served:
            assert served.execute("SELECT 1").fetchone() == (1,)
