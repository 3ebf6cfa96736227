"""From Redis's usage stream to the ledger, and from the ledger back to Redis's counters."""

import time
from collections.abc import Iterable, Sequence
from functools import partial

import orjson
from django.db import transaction
from django.utils import timezone

from inference.actions.booking import BOOKING_LOCK, book_calls
from inference.counters import redis
from inference.gateway import names, scripts
from inference.gateway.claims import Note
from inference.gateway.records import Record
from inference.reading.budgets import booked_spending
from inference.windows import Per
from tenants.locks import lock_until_commit, try_lock

ENTRIES_AT_ONCE = 500
MOST_DRAINING_SECONDS = 10
RECOUNT_SECONDS = 60


def _forget(ids: Sequence[str]) -> None:
    with redis().pipeline() as pipeline:
        pipeline.xdel(names.USAGE, *ids).set(names.DRAINED, ids[-1]).execute()


def _book_stream(after: str, through: str) -> str:
    """Some of the entries. Returns the last one's id, or nothing when there were none."""
    entries = redis().xrange(names.USAGE, f"({after}", through, ENTRIES_AT_ONCE)
    if not entries:
        return ""
    book_calls(Record(*fields) for _, entry in entries for fields in orjson.loads(entry["records"]))
    ids = [entry_id for entry_id, _ in entries]
    transaction.on_commit(partial(_forget, ids))
    return ids[-1]


def drain_stream() -> None:
    last, until = "0-0", time.monotonic() + MOST_DRAINING_SECONDS
    newest = redis().xrevrange(names.USAGE, count=1)
    while newest and last and time.monotonic() < until:
        with transaction.atomic():
            last = _book_stream(last, newest[0][0])


def end_lapsed_holds() -> None:
    """What a dead gateway held becomes usage, by the last that it said of each request."""
    for gateway in redis().zrangebyscore(names.GATEWAYS, "-inf", redis().time()[0]):
        progress = orjson.loads(redis().get(names.progress(gateway)) or "{}")
        holds = redis().hgetall(names.holds(gateway))
        lapsed = [Note.read(call, text).lapse(progress.get(call, 0)) for call, text in holds.items()]
        releases, records = [release for release, _ in lapsed], [record for _, record in lapsed if record]
        redis().eval(scripts.EXCHANGE, 0, "", gateway, *scripts.batch(releases, records, ()))
        redis().eval(scripts.LEAVE, 0, gateway)


@transaction.atomic
def rebuild_counters(records: Iterable[Record] = ()) -> None:
    """Make Redis's counters what the ledger says, and lose nothing that is settled meanwhile.

    The counters and the stream's end are read at one instant. Once the ledger has the stream that far,
    it should equal those counters, and any difference is added to them as they stand by then.
    """
    lock_until_commit(BOOKING_LOCK)
    book_calls(records)
    now = timezone.now()
    keys = {per: names.spent(per, per.number(now.timestamp())) for per in Per}
    with redis().pipeline() as pipeline:
        pipeline.get(names.EPOCH).xrevrange(names.USAGE, count=1)
        for key in keys.values():
            pipeline.hgetall(key)
        epoch, newest, *counters = pipeline.execute()
    last = "0-0"
    while newest and last:
        last = _book_stream(last, newest[0][0])
    corrections = []
    for (per, key), counted in zip(keys.items(), counters, strict=True):
        booked = {str(project): milliunits for project, milliunits in booked_spending(per, now).items()}
        for project in booked.keys() | counted.keys():
            if difference := booked.get(project, 0) - int(counted.get(project, 0)):
                corrections.append((key, project, str(difference)))
    if corrections and epoch:
        redis().eval(scripts.CORRECT, 0, epoch, orjson.dumps(corrections))


def keep_ledger() -> None:
    with try_lock("the usage stream") as held:
        if held:
            end_lapsed_holds()
            drain_stream()
            if redis().exists(names.EPOCH) and redis().set(names.RECOUNTED, 1, ex=RECOUNT_SECONDS, nx=True):
                rebuild_counters()
