import environ
import pytest
from django.db import connection

from portal.database import described
from portal.database.base import DatabaseWrapper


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
