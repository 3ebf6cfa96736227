"""Every connection to Redis is described here, whether its URL names one server or its Sentinels.

    redis+sentinel://[USER]:PASSWORD@HOST:PORT,HOST:PORT,HOST:PORT/NAME[/DB][?sentinel_password=…]

It loads no Django, so the gateway and the settings can use it.
"""

import socket
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from redis import ConnectionPool, Redis
from redis.sentinel import Sentinel, SentinelConnectionPool

SCHEMES = ("redis+sentinel", "rediss+sentinel")
SENTINEL_PORT = 26379
SENTINEL_SECONDS = 1  # then the next one is asked
TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
FORM = "Write redis+sentinel://:PASSWORD@HOST:PORT,HOST:PORT,HOST:PORT/NAME/0"

# A host that loses power closes nothing, so a client that only listens would wait on it for ever.
_PROBES = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 11_000}
KEEP_ALIVE = {
    "socket_keepalive": True,
    "socket_keepalive_options": {getattr(socket, k): v for k, v in _PROBES.items() if hasattr(socket, k)},
}


@dataclass(frozen=True)
class Watched:
    """A Redis whose primary is wherever its Sentinels say."""

    sentinels: tuple[tuple[str, int], ...]
    name: str
    db: int
    username: str | None
    password: str | None = field(repr=False)
    sentinel_password: str | None = field(repr=False)
    tls: dict[str, Any]  # redis-py's options; empty without TLS

    @property
    def server_options(self) -> dict[str, Any]:
        return {"db": self.db, "username": self.username, "password": self.password, **self.tls, **KEEP_ALIVE}

    @property
    def sentinel_options(self) -> dict[str, Any]:
        waits = {"socket_timeout": SENTINEL_SECONDS, "socket_connect_timeout": SENTINEL_SECONDS}
        return {"password": self.sentinel_password, **waits, **self.tls}


def watched(url: str) -> Watched | None:
    """None for the URL of one server. Raises ValueError, whose message holds no password."""
    scheme, _, rest = url.partition("://")
    if scheme not in SCHEMES:
        return None
    rest, _, query = rest.partition("?")
    login, _, rest = rest.rpartition("@")
    hosts, name, db, extra = (*rest.split("/", 3), "", "", "")[:4]
    options = dict(parse_qsl(query, keep_blank_values=True))
    try:
        places = [urlsplit(f"//{host}") for host in hosts.split(",")]
        sentinels = tuple((place.hostname or "", place.port or SENTINEL_PORT) for place in places)
        number = int(db or 0)
    except ValueError:
        raise ValueError(f"A port or the database is not a number. {FORM}") from None
    if not name or extra or not all(host for host, _ in sentinels):
        raise ValueError(f"It needs each Sentinel's host, and their name for the primary. {FORM}")
    secure = scheme.startswith("rediss")
    known = ["sentinel_password", *(TLS_FILES if secure else ())]
    if options.keys() - set(known):
        raise ValueError(f"The only options of {scheme}:// are {', '.join(known)}")
    username, _, password = map(unquote, login.partition(":"))
    files = {key: options[key] for key in TLS_FILES if key in options}
    return Watched(
        sentinels,
        unquote(name),
        number,
        username or None,
        password or None,
        options.get("sentinel_password", password) or None,
        {"ssl": True, "ssl_cert_reqs": "required", **files} if secure else {},
    )


class Pools:
    """Has the shape that Django's cache wants of a `pool_class`."""

    @staticmethod
    def from_url(url: str, **options: Any) -> ConnectionPool:
        if (place := watched(url)) is None:
            return ConnectionPool.from_url(url, **options)
        sentinel = Sentinel(place.sentinels, sentinel_kwargs=place.sentinel_options)
        return SentinelConnectionPool(place.name, sentinel, **place.server_options, **options)


@cache
def client(url: str, timeout: float = 5, connect_timeout: float = 2, text: bool = False) -> Redis:
    """Shared by all who ask alike. A command that fails raises RedisError; the next finds the new primary."""
    waits = {"socket_timeout": timeout, "socket_connect_timeout": connect_timeout}
    return Redis(connection_pool=Pools.from_url(url, decode_responses=text, **waits))


def channel_host(url: str) -> str | dict[str, Any]:
    """For the `hosts` of Channels' layer."""
    if (place := watched(url)) is None:
        return url
    sentinels = {"sentinels": list(place.sentinels), "sentinel_kwargs": place.sentinel_options}
    return {"master_name": place.name, "socket_connect_timeout": 3, **sentinels, **place.server_options}


@dataclass(frozen=True)
class Broker:
    url: str = field(repr=False)
    options: dict[str, Any] = field(repr=False)
    tls: dict[str, Any] | None = None


def broker(url: str) -> Broker:
    """For Celery."""
    options = {"socket_connect_timeout": 3, "max_retries": 0}
    if (place := watched(url)) is None:
        return Broker(url, options)
    login = f"{quote(place.username or '', safe='')}:{quote(place.password or '', safe='')}@"
    hosts = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in place.sentinels]
    sentinels = {"master_name": place.name, "sentinel_kwargs": place.sentinel_options}
    return Broker(
        ";".join(f"sentinel://{login}{host}/{place.db}" for host in hosts),
        {**options, **sentinels, **KEEP_ALIVE, "socket_timeout": 5},
        {key: value for key, value in place.tls.items() if key != "ssl"} or None,
    )
