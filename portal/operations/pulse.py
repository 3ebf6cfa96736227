"""The thread in each process that reports on it, and ends it if it has stalled."""

import logging
import os
import sys
import threading
import time
import traceback
from functools import partial

from celery import signals
from redis import RedisError

from inference.counters import redis
from portal.operations.liveness import PULSE_SECONDS, STALLED_SECONDS, Signs, Stall

log = logging.getLogger(__name__)

BEAT_LOCK = "redbeat::lock"


def _messages_wait(queue: str) -> bool:
    try:
        return bool(redis().llen(queue))
    except RedisError:
        return False  # a restart wouldn't bring Redis back


def _nobody_beats() -> bool:
    try:
        return not redis().exists(BEAT_LOCK)
    except RedisError:
        return False


def _give_up() -> None:
    """Docker restarts a container that exits, but not one that is unhealthy. Any task may die halfway."""
    stacks = "\n".join("".join(traceback.format_stack(frame)) for frame in sys._current_frames().values())
    log.critical("Work has waited for %d s, so this process ends. Its threads:\n%s", STALLED_SECONDS, stacks)
    os._exit(1)


def _pulse(signs: Signs, stall: Stall | None) -> None:
    while True:
        signs.give()
        if stall and stall.lasts():
            _give_up()
        time.sleep(PULSE_SECONDS)


def start(stall: Stall | None = None) -> None:
    threading.Thread(target=_pulse, args=(Signs(), stall), name="pulse", daemon=True).start()


def start_for_worker(queue: str) -> None:
    stall = Stall(partial(_messages_wait, queue))
    for signal in (signals.task_prerun, signals.task_postrun, signals.task_revoked):
        signal.connect(stall.progress, weak=False)
    start(stall)


def start_for_beat() -> None:
    start(Stall(_nobody_beats))
