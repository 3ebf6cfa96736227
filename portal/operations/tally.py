"""Counts that each process keeps in memory and adds to Redis's, so that one scrape covers them all."""

import json
import threading
from collections import defaultdict

from redis import RedisError

from inference.counters import redis
from portal.operations.families import BUCKETS, Sample

KEY = "moorage:counts"

_lock = threading.Lock()
_unsent: defaultdict[tuple[str, ...], float] = defaultdict(float)


def add(name: str, *labels: str, amount: float = 1) -> None:
    with _lock:
        _unsent[name, *labels] += amount


def observe(name: str, *labels: str, seconds: float) -> None:
    with _lock:
        for bound in BUCKETS:
            _unsent[f"{name}_bucket", *labels, f"{bound:g}".replace("inf", "+Inf")] += seconds <= bound
        _unsent[f"{name}_count", *labels] += 1
        _unsent[f"{name}_sum", *labels] += seconds


def send() -> None:
    """Raises RedisError, and then keeps the counts for the next time."""
    with _lock:
        counts = dict(_unsent)
        _unsent.clear()
    try:
        with redis().pipeline() as pipeline:
            for series, amount in counts.items():
                pipeline.hincrbyfloat(KEY, json.dumps(series), amount)
            pipeline.execute()
    except RedisError:
        for (name, *labels), amount in counts.items():
            add(name, *labels, amount=amount)
        raise


def totals() -> list[Sample]:
    """They start again when Redis is wiped, which Prometheus takes for a restart."""
    counts = [(json.loads(series), float(amount)) for series, amount in redis().hgetall(KEY).items()]
    return [Sample(name, tuple(labels), amount) for (name, *labels), amount in counts]
