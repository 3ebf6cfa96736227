"""The thread in each process that reports on it, and ends it if it has stalled."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from celery import signals
from redis import RedisError

from inference.counters import redis
from portal.operations import logs, roster, tally, tracing
from portal.operations.liveness import PULSE_SECONDS, STALLED_SECONDS, Signs, Stall

log = logging.getLogger(__name__)

BEAT_LOCK = "redbeat::lock"


def messages_wait(queue: str) -> bool:
    try:
        return bool(redis().llen(queue))
    except RedisError:
        return False  # a restart wouldn't bring Redis back


def nobody_beats() -> bool:
    try:
        return not redis().exists(BEAT_LOCK)
    except RedisError:
        return False


def _end_if(stall: Stall) -> None:
    """Docker restarts a container that exits, but not one that is unhealthy. Any task may die halfway."""
    if stall.lasts():
        stacks = "\n".join("".join(traceback.format_stack(frame)) for frame in sys._current_frames().values())
        log.critical("Work has waited for %d s, so this process ends. Threads:\n%s", STALLED_SECONDS, stacks)
        os._exit(1)


def _pulse(process: roster.Process, signs: Signs, chore: Callable[[], None]) -> None:
    while True:
        signs.give()
        try:
            chore()
            with suppress(RedisError):  # those who need Redis say so in the log
                roster.report(process)
                tally.send()
        except Exception:
            log.exception("This process could not report on itself")
        time.sleep(PULSE_SECONDS)


def _start(role: str, cluster: str = "", chore: Callable[[], None] = lambda: None) -> None:
    logs.process.update({"process": role} | ({"cluster": cluster} if cluster else {}))
    logging.captureWarnings(True)
    tracing.follow_tasks()
    arguments = roster.this_process(role, cluster), Signs(), chore
    threading.Thread(target=_pulse, args=arguments, name="pulse", daemon=True).start()


def start_for_web() -> None:
    _start("web")


def start_for_gateway(statuses: Mapping[int, int]) -> None:
    """The gateway counts in a dictionary of its own, so that a request takes no lock."""
    counted: dict[int, int] = {}

    def count() -> None:
        for status, total in dict(statuses).items():
            label = "429" if status == 429 else f"{status // 100}xx" if status else "none"
            tally.add("gateway_responses_total", label, amount=total - counted.get(status, 0))
            counted[status] = total

    _start("gateway", chore=count)


def start_for_worker(queue: str) -> None:
    stall = Stall(partial(messages_wait, queue))
    for signal in (signals.task_prerun, signals.task_postrun, signals.task_revoked):
        signal.connect(stall.progress, weak=False)
    cluster = queue.partition(".")[2]
    _start(roster.SITE if cluster else "worker", cluster, partial(_end_if, stall))


def start_for_beat() -> None:
    _start("beat", chore=partial(_end_if, Stall(nobody_beats)))
