"""The logs of a movable workload's attempts, on whichever clusters they are, read as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from federation.models import Volume
from federation.slurm.logs import LogPiece
from scheduling.models import Attempt
from tenants.errors import Refused, Unavailable

Ask = Callable[[Attempt, str, None, int, int], LogPiece]


@dataclass(frozen=True, slots=True)
class _Part:
    attempt: Attempt
    first: int  # where it begins in its file
    begins: int  # and in the whole
    length: int


def _same_file(one: Attempt, other: Attempt, stream: str) -> bool:
    if (path := one.log_path(stream, None)) != other.log_path(stream, None):
        return False
    shared = Volume.objects.filter(clusters=one.cluster_id).filter(clusters=other.cluster_id)
    return one.cluster_id == other.cluster_id or any(path.startswith(f"{v.path}/") for v in shared)


def _end(attempt: Attempt, stream: str, ask: Ask) -> int:
    """Once it is known it is kept, so that no offset ever shifts."""
    if stream not in (ends := attempt.log_ends or {}):
        try:
            size = ask(attempt, stream, None, 0, 1).size
        except Unavailable:
            if not attempt.cluster.given_up_at:
                raise
            size = 0  # its cluster may never return, and what came after it is wanted now
        except Refused:
            size = 0
        ends = attempt.log_ends = ends | {stream: size}
        Attempt.objects.filter(pk=attempt.pk).update(log_ends=ends)
    return ends[stream]


def read_joined(attempts: Sequence[Attempt], stream: str, offset: int, limit: int, ask: Ask) -> LogPiece:
    """`attempts` have started, and all but the last are over or paused. A piece may span several."""
    parts: list[_Part] = []
    for attempt in attempts:
        earlier = [part for part in parts if _same_file(part.attempt, attempt, stream)]
        first = earlier[-1].first + earlier[-1].length if earlier else 0
        begins = parts[-1].begins + parts[-1].length if parts else 0
        if attempt == attempts[-1]:
            if offset >= begins:  # as for anyone who follows it, so one question is enough
                piece = ask(attempt, stream, None, first + offset - begins, limit)
                size = begins + max(0, piece.size - first)
                return LogPiece(piece.data, begins + max(0, piece.offset - first), size)
            end = ask(attempt, stream, None, 0, 1).size
        else:
            end = _end(attempt, stream, ask)
        parts.append(_Part(attempt, first, begins, max(0, end - first)))

    size, data = parts[-1].begins + parts[-1].length, b""
    offset = max(0, size + offset) if offset < 0 else offset
    for part in parts:
        within = offset + len(data) - part.begins
        if (wanted := min(limit - len(data), part.length - within)) > 0:
            data += _read(part, stream, within, wanted, ask)
    return LogPiece(data, offset, size)


def _read(part: _Part, stream: str, within: int, wanted: int, ask: Ask) -> bytes:
    """What has been deleted, or has gone with its cluster, is blank, so that the rest can still be read."""
    try:
        piece = ask(part.attempt, stream, None, part.first + within, wanted)
    except Refused as error:
        if isinstance(error, Unavailable) and not part.attempt.cluster.given_up_at:
            raise
        piece = LogPiece(b"", 0, 0)
    found = piece.data if piece.offset == part.first + within else b""
    note = f"[The output of attempt {part.attempt.number} can't be read.]".encode()
    missing = wanted - len(found)
    return found + (note[: missing - 1].ljust(missing - 1) + b"\n" if missing else b"")
