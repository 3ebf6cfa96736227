"""Django pickles what it caches, so whoever could write to Redis could run code in a site worker."""

import hmac
import pickle
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.cache.backends.redis import RedisCacheClient
from django.utils.crypto import salted_hmac

SIGNATURE_BYTES = 32


class Unsigned(Exception):
    pass


def _signature(data: bytes, secret: str) -> bytes:
    return salted_hmac("portal.cache", data, secret, algorithm="sha256").digest()


class SignedPickles:
    def dumps(self, value: object) -> int | bytes:
        if type(value) is int:
            return value  # so that Redis can count with it
        # It comes last, where a process of an earlier release doesn't look.
        return (data := pickle.dumps(value)) + _signature(data, settings.SECRET_KEY)

    def loads(self, stored: bytes) -> object:
        with suppress(ValueError):
            return int(stored)
        data, signature = stored[:-SIGNATURE_BYTES], stored[-SIGNATURE_BYTES:]
        secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
        if not any(hmac.compare_digest(signature, _signature(data, secret)) for secret in secrets):
            raise Unsigned
        return pickle.loads(data)


class SignedClient(RedisCacheClient):
    """A value that Moorage didn't sign is a miss."""

    def __init__(self, servers: list[str], **options: Any) -> None:
        options["serializer"] = SignedPickles
        super().__init__(servers, **options)

    def get(self, key: Any, default: Any) -> Any:
        try:
            return super().get(key, default)
        except Unsigned:
            return default

    def get_many(self, keys: Any) -> dict[Any, Any]:
        try:
            return super().get_many(keys)
        except Unsigned:
            return {key: value for key in keys if (value := self.get(key, Unsigned)) is not Unsigned}
