"""The gateways' state in Redis, for the processes around them."""

import logging
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import orjson
from django.conf import settings
from django.db import transaction
from redis import RedisError

from inference.gateway import names
from inference.gateway.names import Part
from inference.windows import Per
from tenants import redis_clients

log = logging.getLogger(__name__)


def redis() -> Any:
    """A `Redis` whose answers are text, which its own annotations can't say."""
    return redis_clients.client(settings.REDIS_URL, text=True)


def _invalidate(parts: Collection[Part]) -> None:
    try:
        redis().hset(names.VERSIONS, mapping={part.value: secrets.token_hex(8) for part in parts})
    except RedisError as error:
        log.warning("The gateways were not told of a change, and will find it by themselves: %s", error)


def tell_gateways(*parts: Part) -> None:
    """Have every gateway read these again, once the transaction has committed."""
    transaction.on_commit(partial(_invalidate, parts))


@dataclass(frozen=True, slots=True)
class Pressure:
    """On one endpoint, over every gateway."""

    waiting: int = 0
    longest_wait: float = 0  # seconds
    first_byte_ms: float = 0  # of recent streams, their wait included; 0 when there were none
    last_used: float = 0  # when a request was last waiting or being answered; 0 if Redis doesn't know
    down: bool = False  # its engine at a URL takes no connection


@dataclass(frozen=True, slots=True)
class Traffic:
    pressure: dict[int, Pressure] = field(default_factory=dict)  # by endpoint
    in_flight: dict[str, int] = field(default_factory=dict)  # by replica


def traffic() -> Traffic:
    """Raises RedisError."""
    gateways = redis().zrange(names.GATEWAYS, 0, -1)
    with redis().pipeline() as pipeline:
        pipeline.hgetall(names.LAST_USED).hgetall(names.LOAD)
        for gateway in gateways:
            pipeline.get(names.report(gateway))
        last_used, load, *reports = pipeline.execute()
    pressure = {int(endpoint): Pressure(last_used=float(at)) for endpoint, at in last_used.items()}
    for report in filter(None, reports):
        for endpoint, waiting, longest_wait, first_byte_ms, down in orjson.loads(report):
            so_far = pressure.get(endpoint, Pressure())
            pressure[endpoint] = Pressure(
                so_far.waiting + waiting,
                max(so_far.longest_wait, longest_wait),
                max(so_far.first_byte_ms, first_byte_ms),
                so_far.last_used,
                so_far.down or down,
            )
    return Traffic(pressure, {replica: int(count) for replica, count in load.items()})


def live_spending(per: Per, seconds: float) -> dict[int, int]:
    """Thousandths of a unit by project, a moment ahead of the ledger. Empty while Redis is away."""
    try:
        spent = redis().hgetall(names.spent(per, per.number(seconds)))
    except RedisError:
        return {}
    return {int(project): int(milliunits) for project, milliunits in spent.items()}
