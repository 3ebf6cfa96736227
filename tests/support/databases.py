"""More databases on the tests' PostgreSQL, and the command run against one as on a server."""

import secrets
from contextlib import contextmanager

import psycopg
from django.conf import settings
from django.db import connection

from tests.support.sandbox import run_moorage


def url_of(name):
    place = connection.settings_dict
    return f"postgres://{place['USER']}:{place['PASSWORD']}@{place['HOST']}:{place['PORT']}/{name}"


@contextmanager
def empty_database():
    """Yields its URL."""
    name = f"empty_{secrets.token_hex(4)}"
    with psycopg.connect(url_of("postgres"), autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield url_of(name)
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def on_the_server(database_url, *arguments, **variables):
    env = {
        "DJANGO_SETTINGS_MODULE": "portal.settings",
        "MOORAGE_SECRET_KEY": settings.SECRET_KEY,
        "MOORAGE_URL_BASE": settings.URL_BASE,
        "MOORAGE_REDIS_URL": settings.REDIS_URL,
        "MOORAGE_DATABASE_URL": database_url,
    }
    return run_moorage(*arguments, env=env | variables)


def rows_in(database_url, tables=None):
    """Each table's rows, as dictionaries."""
    with psycopg.connect(database_url) as database:
        every = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        return {
            table: [row for (row,) in database.execute(f'SELECT to_jsonb(t) FROM "{table}" t ORDER BY 1')]
            for table in tables or [name for (name,) in every]
        }
