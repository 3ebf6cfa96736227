"""A workload's output, for processes that hold no credential and so ask the cluster's site worker."""

import codecs
import json
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace

from django.conf import settings
from django.db import connection
from redis import Redis, RedisError

from federation.models import Cluster
from federation.slurm.logs import LogPiece
from scheduling import queues
from scheduling.joined_logs import read_joined
from scheduling.models import Attempt, Workload
from tenants import redis_clients
from tenants.errors import NotFound, Refused, Unavailable

MOST_BYTES = 256 * 1024
PATIENCE_SECONDS = 10
STREAMS = ("stdout", "stderr")


@dataclass(frozen=True, slots=True, kw_only=True)
class Output:
    text: str = ""
    offset: int = 0  # where the text starts in the file, in bytes
    next_offset: int = 0
    size: int = 0
    attempt: int | None = None
    task: int | None = None
    file: str = ""  # differs when the output goes on in another file, from offset 0
    has_stderr: bool = False  # whether errors go to a file of their own
    complete: bool  # the workload has ended, and nothing follows


# Higher apps add readers for work that has no attempt. Each takes an offset and a limit.
OUTSIDE_SLURM: list[Callable[[Workload, int, int], Output | None]] = []


def _redis() -> Redis:
    return redis_clients.client(settings.REDIS_URL, PATIENCE_SECONDS + 5, 5)


def answer(reply_to: str, piece: LogPiece | None, error: str = "", *, lasting: bool = False) -> None:
    """The site worker's side."""
    fields = piece and {"data": b64encode(piece.data).decode(), "offset": piece.offset, "size": piece.size}
    with _redis().pipeline() as pipeline:
        pipeline.rpush(f"output:{reply_to}", json.dumps(fields or {"error": error, "lasting": lasting}))
        pipeline.expire(f"output:{reply_to}", PATIENCE_SECONDS)
        pipeline.execute()


def ask_site(cluster: Cluster, errand: str, *arguments: object) -> LogPiece:
    """The errand is a task, which gets one more argument: where to `answer`."""
    away = f"{cluster} is not answering, so the output can't be read just now."
    if cluster.membership == Cluster.Membership.REMOVED:
        raise Refused(f"The output is on {cluster}, which has been removed.")
    if not cluster.online:
        raise Unavailable(away)
    reply_to = secrets.token_hex(16)
    if not connection.in_atomic_block:
        connection.close()  # back to the pool, which a few slow clusters could otherwise empty
    try:
        sent = queues.send(errand, queues.site(cluster.name), (*arguments, reply_to), PATIENCE_SECONDS)
        popped = sent and _redis().blpop([f"output:{reply_to}"], PATIENCE_SECONDS)
    except RedisError:
        sent = False
    if not sent:
        raise Unavailable("Moorage's message queue is not answering, so the output can't be read just now.")
    if not isinstance(popped, list | tuple):
        raise Unavailable(away)
    reply = json.loads(popped[1])
    if "error" in reply:
        raise (Refused if reply["lasting"] else Unavailable)(f"The output can't be read. {reply['error']}")
    return LogPiece(b64decode(reply["data"]), reply["offset"], reply["size"])


def _ask(attempt: Attempt, stream: str, task: int | None, offset: int, limit: int) -> LogPiece:
    return ask_site(attempt.cluster, queues.READ_OUTPUT, attempt.pk, stream, task, offset, limit)


def _from_member(attempt: Attempt, stream: str, offset: int, limit: int, *, finished: bool) -> Output:
    """The member has made text of it already, so its answer comes whole, with its offsets."""
    output = Output(**json.loads(_ask(attempt, stream, None, offset, limit).data), attempt=attempt.number)
    over = output.complete or (attempt.ended_at is not None and output.next_offset >= output.size)
    return replace(output, file=f"{attempt.cluster}:{output.file}", complete=over and finished)


def as_output(piece: LogPiece, file: str, *, finished: bool) -> Output:
    at_end = piece.offset + len(piece.data) >= piece.size
    # Leave a character that the range cuts in two for the next piece.
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = decoder.decode(piece.data, final=at_end and finished)
    return Output(
        text=text,
        offset=piece.offset,
        next_offset=piece.offset + len(piece.data) - len(decoder.getstate()[0]),
        size=piece.size,
        file=file,
        complete=at_end and finished,
    )


def read_output(
    workload: Workload,
    *,
    attempt: int | None = None,
    task: int | None = None,
    stream: str = "stdout",
    offset: int = 0,
    limit: int = MOST_BYTES,
) -> Output:
    """By default, from the last attempt that started and an array's first task. A negative offset tails.

    Movable work has one log, which runs through all of its attempts.
    """
    attempts = workload.attempts.select_related("cluster")
    if attempt is not None and not attempts.filter(number=attempt).exists():
        raise NotFound(f"{workload} has no attempt {attempt}.")
    asked = attempts.filter(number=attempt) if attempt else attempts.exclude(aside=Attempt.Aside.INCOMING)
    runs = list(asked.filter(started_at__isnull=False).defer("verdicts"))
    limit = max(4, min(limit, MOST_BYTES))
    if not runs:
        others = (read(workload, offset, limit) for read in OUTSIDE_SLURM if stream == "stdout")
        return next(filter(None, others), Output(complete=workload.finished))
    started = runs[-1]
    if task is not None and not (started.tasks or workload.array):
        raise Refused(f"{workload} is not an array.")
    if started.remote_id:
        return _from_member(started, stream, offset, limit, finished=workload.finished)
    if task is None and started.tasks:
        task = min(map(int, started.tasks))
    if task is not None and str(task) not in started.tasks:
        if workload.finished:
            raise NotFound(f"Task {task} of {workload} never ran.")
        return Output(complete=False, attempt=started.number, task=task)
    if not (path := started.log_path(stream, task)):
        return Output(complete=workload.finished, attempt=started.number, task=task)

    if workload.movable and attempt is None:
        piece, path = read_joined(runs, stream, offset, limit, _ask), f"{workload}/{stream}"
    else:
        piece = _ask(started, stream, task, offset, limit)
    output = as_output(piece, path, finished=workload.finished)
    return replace(output, attempt=started.number, task=task, has_stderr=bool(started.stderr))
