"""Carrying a request's id through the web process and into the tasks that it wakes, and counting both."""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from celery import signals
from redis import RedisError

from portal.health import Application, Message, Receive, Send
from portal.operations import roster, tally
from scheduling.queues import TICK
from tenants import request_ids

log = logging.getLogger(__name__)

AREAS = ("api", "admin", "static")
TASK_HEADER = "moorage_request_id"
_task = threading.local()


def _area(path: str) -> str:
    first = path[1:].partition("/")[0]
    return first if first in AREAS else "portal"


class Traced:
    def __init__(self, application: Application) -> None:
        self._application = application

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        request, began = request_ids.offered(scope["headers"]) or request_ids.new(), time.monotonic()
        # Never reset: the server gives each request a task, and logs its failure after this has returned.
        request_ids.current.set(request)

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (request_ids.HEADER, request.encode())]
                _note_response(scope, message["status"], time.monotonic() - began)
            await send(message)

        await self._application(scope, receive, sending if scope["type"] == "http" else send)


def _note_response(scope: Message, status: int, seconds: float) -> None:
    area = _area(scope["path"])
    tally.add("web_responses_total", area, f"{status // 100}xx")
    tally.observe("web_response_seconds", area, seconds=seconds)
    client = (scope.get("client") or [None])[0]
    facts = {"status": status, "ms": round(1000 * seconds), "client": client}
    log.info("%s %r %d", scope["method"], scope["path"][:300], status, extra={"facts": facts})


def _pass_on(headers: dict[str, Any], **_: object) -> None:
    if request := request_ids.current.get():
        headers[TASK_HEADER] = request


def _begin(task: Any, **_: object) -> None:
    """A task that no request woke, such as a tick, gets an id too, which the tasks that it sends inherit."""
    given = str(getattr(task.request, TASK_HEADER, "")).encode(errors="replace")
    request = request_ids.offered([(request_ids.HEADER, given)]) or request_ids.new()
    _task.token, _task.began = request_ids.current.set(request), time.monotonic()


def _end(task: Any, state: str, **_: object) -> None:
    for outcome, happened in (("succeeded", state == "SUCCESS"), ("failed", state != "SUCCESS")):
        # Also the zero, or Prometheus would not see a task's first failure as an increase.
        tally.add("tasks_total", task.name, outcome, amount=happened)
    tally.add("task_seconds_total", task.name, amount=time.monotonic() - _task.began)
    request_ids.current.reset(_task.token)
    if task.name == TICK:
        with suppress(RedisError):
            roster.note_tick()


def _leave_logging_alone(**_: object) -> None:
    """Unless someone listens for this, Celery sets the root logger's level."""


def follow_tasks() -> None:
    signals.before_task_publish.connect(_pass_on)
    signals.task_prerun.connect(_begin)
    signals.task_postrun.connect(_end)
    signals.setup_logging.connect(_leave_logging_alone)
