"""Sending one bounded piece of work on a file to a site worker, and waiting for its reply.

A message names a user and a folder, and the site worker checks in the database what they may do. It is
also signed, and good once, because it chooses a path and its bytes: Redis alone must not be able to.
"""

import hashlib
import json
import random
import secrets
import time
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core import signing
from django.db import connection
from redis import RedisError

from federation.models import Cluster
from federation.slurm.file_names import path_as_text
from scheduling import queues
from scheduling.files.places import Place
from tenants import redis_clients
from tenants.errors import Conflict, Forbidden, NotFound, Refused, Unavailable

PIECE_BYTES = 4 << 20
# Of a site worker's 8 threads. The rest are always there for polling, submitting and cancelling.
SLOTS = 3
SLOTS_A_USER = 2
QUEUE_SECONDS = 10
WORK_SECONDS = 30
PATIENCE_SECONDS = QUEUE_SECONDS + WORK_SECONDS + 5
KEPT_SECONDS = 2 * PATIENCE_SECONDS
SALT = "scheduling.files"
REFUSALS = {kind.code: kind for kind in (Refused, Conflict, Forbidden, NotFound, Unavailable)}
ERRNOS: Mapping[str, tuple[type[Refused], str]] = {
    "ENOENT": (NotFound, "There is no such file or folder"),
    "EEXIST": (Conflict, "It is there already"),
    "ENOTEMPTY": (Conflict, "The folder is not empty"),
    "EACCES": (Forbidden, "Your Unix account may not do that here"),
    "EPERM": (Forbidden, "Your Unix account may not do that here"),
}
# A slot that has run out may be another errand's by now.
RELEASE = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end"

Json = dict[str, Any]


def _redis() -> Any:
    return redis_clients.client(settings.REDIS_URL, PATIENCE_SECONDS + 5, 5)


def _take_slot(cluster: Cluster, user: int, errand: str) -> str:
    slots = [f"files:slot:{cluster.pk}:{(user + n) % SLOTS}" for n in range(SLOTS_A_USER)]
    deadline = time.monotonic() + QUEUE_SECONDS
    while time.monotonic() < deadline:
        for slot in slots:
            if _redis().set(slot, errand, nx=True, ex=PATIENCE_SECONDS):
                return slot
        time.sleep(random.uniform(0.005, 0.03))
    raise Unavailable(f"{cluster} is busy with other transfers. Try again.")


def _exchange(cluster: Cluster, order: Json, data: bytes) -> Json:
    errand = secrets.token_hex(16)
    slot = _take_slot(cluster, order["user"], errand)
    sealed = order | {"id": errand, "slot": slot, "digest": hashlib.sha256(data).hexdigest()}
    _redis().set(f"files:data:{errand}", data, ex=KEPT_SECONDS)
    message = (signing.dumps(sealed, salt=SALT),)
    if not queues.send(queues.RUN_FILE_ERRAND, queues.site(cluster.name), message, QUEUE_SECONDS):
        _redis().eval(RELEASE, 1, slot, errand)
        raise RedisError
    if popped := _redis().blpop([f"files:reply:{errand}"], PATIENCE_SECONDS):
        return json.loads(popped[1])
    raise Unavailable(f"{cluster} is not answering, so the files can't be reached just now.")


def wrapper_request(verb: str, parts: tuple[bytes, ...], **details: object) -> Json:
    return {"action": "files", "verb": verb, "path": [b64encode(p).decode() for p in parts], **details}


def ask(place: Place, verb: str, parts: tuple[bytes, ...], data: bytes = b"", **details: object) -> Json:
    cluster = place.cluster()
    order = {
        "user": place.user.pk,
        "cluster": cluster.pk,
        "folder": place.folder and place.folder.pk,
        "attempt": place.attempt and place.attempt.pk,
        "area": place.area,
        "request": wrapper_request(verb, parts, **details),
    }
    if not connection.in_atomic_block:
        connection.close()  # back to the pool, which a few slow clusters could otherwise empty
    try:
        reply = _exchange(cluster, order, data)
    except RedisError:
        raise Unavailable("Moorage's message queue is not answering, so files can't be reached.") from None
    if "refusal" in reply:
        raise REFUSALS.get(reply["refusal"], Refused)(reply["message"])
    if "os_error" in reply:
        kind, why = ERRNOS.get(reply["errno"], (Refused, reply["os_error"]))
        raise kind(f"{path_as_text(parts) or place.root}: {why}.", "path")
    return reply


def accept(message: str) -> tuple[Json, bytes] | None:
    """The site worker's side. None for a message that is forged, stale or repeated."""
    try:
        order = signing.loads(message, salt=SALT, max_age=KEPT_SECONDS)
    except signing.BadSignature:
        return None
    data = _redis().getdel(f"files:data:{order['id']}")
    return (order, data) if data is not None and hashlib.sha256(data).hexdigest() == order["digest"] else None


def answer(order: Json, reply: Json) -> None:
    with _redis().pipeline() as pipeline:
        pipeline.eval(RELEASE, 1, order["slot"], order["id"])
        pipeline.rpush(f"files:reply:{order['id']}", json.dumps(reply))
        pipeline.expire(f"files:reply:{order['id']}", QUEUE_SECONDS)
        pipeline.execute()
