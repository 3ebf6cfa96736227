"""The newest entries of a BMC's event logs."""

import hashlib
from datetime import UTC, datetime
from itertools import islice

from federation.hardware.bmc import LogEntry
from federation.hardware.redfish.documents import Document, link, number, parts, severity, text
from federation.hardware.redfish.visit import Visit

MOST_ENTRIES = 100  # of one log
MOST_FETCHED = 10  # where each entry takes a request


def _time(entry: Document) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text(entry, "Created") or text(entry, "EventTimestamp"))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def _order(entry: Document) -> tuple[int, float]:
    """By number where there is one, because a BMC's clock may have been reset."""
    name, moment = text(entry, "Id") or link(entry).rpartition("/")[2], _time(entry)
    return int(name) if name.isdecimal() else 0, moment.timestamp() if moment else 0


def _newest(visit: Visit, path: str) -> list[Document]:
    first = visit.get(path)
    members, count = parts(first, "Members"), int(number(first, "Members@odata.count") or 0)
    pages = visit.pages(path)
    if len(members) > 1 and _order(members[0]) > _order(members[-1]):
        pages = islice(pages, -(-MOST_ENTRIES // len(members)))
    elif count > max(len(members), MOST_ENTRIES) and visit.find(
        end := f"{path}?$skip={count - MOST_ENTRIES}"
    ):
        pages = visit.pages(end)
    newest: list[Document] = []
    for page in pages:
        newest = sorted([*newest, *parts(page, "Members")], key=_order)[-MOST_ENTRIES:]
    if all(len(entry) == 1 for entry in newest):
        return [found for entry in newest[-MOST_FETCHED:] if (found := visit.find(link(entry)))]
    return newest


def read_log(visit: Visit, path: str) -> list[LogEntry]:
    entries = []
    for entry in _newest(visit, path):
        words = text(entry, "Message", most=1000) or text(entry, "MessageId") or "An entry with no text"
        words = visit.hide(words)
        # A log that was cleared uses its numbers again.
        identity = "\n".join([path, text(entry, "Id"), str(_time(entry)), words])
        key = hashlib.sha256(identity.encode()).hexdigest()[:32]
        entries.append(LogEntry(key=key, at=_time(entry), severity=severity(entry, "Severity"), text=words))
    return entries
