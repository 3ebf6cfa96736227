"""PostgreSQL advisory locks, which die with their holder."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error, OperationalError, connection

from tenants.errors import Unavailable

WAIT = "20s"


def _key(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


def lock_until_commit(name: str) -> None:
    assert connection.in_atomic_block
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config('lock_timeout', %s, true)", [WAIT])
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_key(name)])
    except OperationalError as error:
        raise Unavailable(f"Another change has held the lock on {name} for {WAIT}. Try again.") from error


@contextmanager
def try_lock(name: str) -> Iterator[bool]:
    """Hold a lock across transactions. Yields False at once when someone else has it."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_lock(%s)", [_key(name)])
        (held,) = cursor.fetchone()
    try:
        yield held
    finally:
        if held:
            # A broken connection has already given the lock up.
            with suppress(Error), connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [_key(name)])
