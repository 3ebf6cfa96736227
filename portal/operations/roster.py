"""Which processes run, as each reports to Redis."""

import json
import os
import socket
from importlib.metadata import version
from typing import NamedTuple

from django.conf import settings
from django.utils.crypto import salted_hmac

from inference.counters import redis

KEY = "moorage:processes"
TICKED = "moorage:ticked"
GONE_SECONDS = 30
ROLES = ("web", "gateway", "worker", "beat")
SITE = "site"


class Process(NamedTuple):
    role: str
    cluster: str
    host: str
    pid: int
    release: str
    key: str  # equal where the secret keys are

    def __str__(self) -> str:
        return f"{self.role} {self.pid} on {self.host}"


def this_process(role: str, cluster: str = "") -> Process:
    key = salted_hmac("moorage.roster", "", algorithm="sha256").hexdigest()[:8]
    return Process(role, cluster, socket.gethostname(), os.getpid(), version("moorage"), key)


def report(process: Process) -> None:
    now = redis().time()[0]  # one clock for every host
    with redis().pipeline() as pipeline:
        pipeline.zadd(KEY, {json.dumps(process): now})
        pipeline.zremrangebyscore(KEY, "-inf", now - GONE_SECONDS).execute()


def running() -> list[Process]:
    members = redis().zrangebyscore(KEY, redis().time()[0] - GONE_SECONDS, "+inf")
    return [Process(*json.loads(member)[: len(Process._fields)]) for member in members]


def note_tick() -> None:
    redis().set(TICKED, 1, ex=max(60, 6 * settings.POLL_SECONDS))


def ticking() -> bool:
    return bool(redis().exists(TICKED))
