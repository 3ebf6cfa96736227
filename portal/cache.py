"""Redis as the cache, with PostgreSQL behind it for what signing in needs."""

from hashlib import sha256
from typing import Any

from django.core.cache.backends.db import DatabaseCache
from django.core.cache.backends.redis import RedisCache
from django.core.management import call_command
from redis import RedisError

from portal.hardening.signed_cache import SignedClient

TABLE = "portal_signin_cache"
# A second step's code works once, whatever becomes of Redis.
ALWAYS_IN_DATABASE = "allauth.mfa.totp.used"
# While Redis is away, attempts are counted afresh in the database, so every web process still shares a limit.
FALLS_BACK = "allauth:rl:"


def make_table(using: str, **_: object) -> None:
    call_command("createcachetable", TABLE, database=using, verbosity=0)


def _digest(key: str, _prefix: str, _version: int) -> str:
    """Keys hold network addresses and codes, and expired rows linger."""
    return sha256(key.encode()).hexdigest()


class Cache(RedisCache):
    _database = DatabaseCache(TABLE, {"KEY_FUNCTION": _digest, "OPTIONS": {"MAX_ENTRIES": 100_000}})

    def __init__(self, server: str, params: dict[str, Any]) -> None:
        super().__init__(server, params)
        self._class = SignedClient

    def _ask(self, method: str, key: Any, *arguments: Any, **options: Any) -> Any:
        if not str(key).startswith(ALWAYS_IN_DATABASE):
            try:
                return getattr(super(), method)(key, *arguments, **options)
            except RedisError:
                if not str(key).startswith(FALLS_BACK):
                    raise
        return getattr(self._database, method)(key, *arguments, **options)

    def add(self, key: Any, *arguments: Any, **options: Any) -> bool:
        return self._ask("add", key, *arguments, **options)

    def get(self, key: Any, *arguments: Any, **options: Any) -> Any:
        return self._ask("get", key, *arguments, **options)

    def set(self, key: Any, *arguments: Any, **options: Any) -> None:
        self._ask("set", key, *arguments, **options)

    def delete(self, key: Any, *arguments: Any, **options: Any) -> bool:
        return self._ask("delete", key, *arguments, **options)
