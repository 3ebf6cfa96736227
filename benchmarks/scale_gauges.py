"""What a duty costs, and what a process that goes on for long could pile up."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
from django.conf import settings
from django.db import connection

from tenants import redis_clients

BACKENDS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"


@dataclass(frozen=True, slots=True)
class Cost:
    cpu_seconds: float  # of this process, PostgreSQL's backends and Redis
    stores_seconds: float  # the part of it that is PostgreSQL's and Redis's
    queries: int


def _backends() -> list[int]:
    with connection.cursor() as cursor:
        cursor.execute(BACKENDS)
        return [pid for (pid,) in cursor.fetchall()]


def _redis() -> Any:
    return redis_clients.client(settings.REDIS_URL, text=True)


def _cpu_seconds(pids: Iterable[int]) -> dict[int, float]:
    """From each one's CPU clock, as Linux numbers them. /proc counts in steps longer than some duties."""
    seconds = {}
    for pid in pids:
        with suppress(OSError):  # the pool has closed that connection
            seconds[pid] = time.clock_gettime(~pid << 3 | 2)
    return seconds


def cost_of(duty: Callable[[], object]) -> Cost:
    queries = 0

    def counted(execute: Callable[..., Any], *query: Any) -> Any:
        nonlocal queries
        queries += 1
        return execute(*query)

    before = _cpu_seconds([*_backends(), _redis().info("server")["process_id"]])
    began = time.process_time()
    with connection.execute_wrapper(counted):
        duty()
    own = time.process_time() - began
    stores = sum(seconds - before[pid] for pid, seconds in _cpu_seconds(before).items())
    connection.close()  # back to the pool, as after a task
    return Cost(own + stores, stores, queries)


def peak_mb(duty: Callable[[], object]) -> float:
    """Of Python's allocations."""
    tracemalloc.start()
    try:
        duty()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def holdings() -> dict[str, float]:
    gc.collect()
    process, redis = psutil.Process(), _redis().info()
    return {
        "resident MB": process.memory_info().rss / 1e6,
        "Python objects": len(gc.get_objects()),
        "open files": process.num_fds(),
        "threads": process.num_threads(),
        "PostgreSQL connections": len(_backends()),
        "Redis connections": redis["connected_clients"],
        "Redis keys": _redis().dbsize(),
        "Redis MB": redis["used_memory"] / 1e6,
    }
