"""Listing, reading, making and deleting, inside one place."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from federation.actions.folders import adjust_use
from federation.slurm.file_names import name_as_text, path_as_text, path_parts
from scheduling.files.errands import PIECE_BYTES, WORK_SECONDS, Json, ask
from scheduling.files.places import Place
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Refused, Unavailable

MOST_ENTRIES = 5000
KINDS = ("folder", "file", "link", "other")
LAST_SECOND = 2**35  # a file's owner can set any time, and a datetime can't hold every one
TRIES = 3


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    path: str
    kind: str
    size: int
    modified_at: datetime


@dataclass(frozen=True, slots=True)
class Listing:
    entries: list[Entry]
    more_after: str  # the name to go on after, or nothing at the end


@dataclass(frozen=True, slots=True)
class Download:
    name: str
    size: int
    pieces: Iterator[bytes]


def parts_of(path: str, *, named: bool = False) -> tuple[bytes, ...]:
    try:
        parts = path_parts(path)
    except ValueError as error:
        raise Refused(str(error), "path") from None
    if named and not parts:
        raise Refused("Name a file or a folder.", "path")
    return parts


def note(actor: Actor, action: str, place: Place, parts: tuple[bytes, ...], **details: object) -> None:
    audit.record(
        actor,
        action,
        place.project,
        place.project.tenant,
        path=path_as_text(parts),
        root=place.root,
        **details,
    )


def list_folder(
    place: Place, path: str = "", *, search: str = "", after: str = "", limit: int = MOST_ENTRIES
) -> Listing:
    """In the order of the names' bytes."""
    parts, start = parts_of(path), b64encode(b"".join(parts_of(after))).decode()
    reply = ask(place, "list", parts, search=search, after=start, limit=limit)
    entries = []
    for found in reply["entries"]:
        name, modified = b64decode(found["name"]), max(0, min(found["modified"], LAST_SECOND))
        described = found["kind"], found["size"], datetime.fromtimestamp(modified, UTC)
        entries.append(Entry(name_as_text(name), path_as_text((*parts, name)), *described))
    return Listing(entries, name_as_text(b64decode(reply["more_after"])))


def _read_on(place: Place, parts: tuple[bytes, ...], offset: int, limit: int) -> Json:
    """Once the answer has begun, nobody else can try again for the reader."""
    for _ in range(TRIES - 1):
        try:
            return ask(place, "read", parts, offset=offset, limit=limit)
        except Unavailable:
            continue
    return ask(place, "read", parts, offset=offset, limit=limit)


def _pieces(place: Place, parts: tuple[bytes, ...], offset: int, first: Json) -> Iterator[bytes]:
    size, (inode, modified), reply = first["size"], first["version"], first
    while offset < size:
        # A log that grows is sent as long as it was at first. Any other change would mix two files.
        grown = reply["size"] > size
        data = b64decode(reply["data"])[: size - offset]
        if not data or reply["version"][0] != inode or (reply["version"][1] != modified and not grown):
            raise Conflict(f"{path_as_text(parts)} changed while it was being read.")
        yield data
        offset += len(data)
        if offset < size:
            reply = _read_on(place, parts, offset, PIECE_BYTES)


def download(place: Place, path: str, offset: int = 0) -> Download:
    """It refuses at once if it can't begin. Each later piece is fetched only when the last was taken."""
    parts = parts_of(path, named=True)
    first = ask(place, "read", parts, offset=offset, limit=PIECE_BYTES)
    size = max(0, first["size"] - offset)
    return Download(name_as_text(parts[-1]), size, _pieces(place, parts, offset, first))


def make_folder(place: Place, path: str) -> str:
    parts = parts_of(path, named=True)
    place.require_access(parts, writing=True)
    ask(place, "mkdir", parts)
    return path_as_text(parts)


def delete(actor: Actor, place: Place, path: str, *, recursive: bool = False) -> None:
    """A link is deleted, and never what it points to."""
    parts = parts_of(path, named=True)
    place.require_access(parts, writing=True, deep=recursive)
    freed = ask(place, "delete", parts, recursive=recursive, seconds=WORK_SECONDS - 10)["freed"]
    if folder := place.counted_folder(parts):
        adjust_use(folder, -freed)
    note(actor, "file.delete", place, parts, size=freed)
