"""An upload goes in pieces to a hidden draft, which gets its name only when it is whole."""

from contextlib import suppress
from datetime import timedelta
from typing import IO

from django.db import transaction
from django.db.models import F, QuerySet, Sum
from django.db.models.functions import Greatest
from django.utils import timezone

from federation.actions.folders import adjust_use, in_units
from federation.models.folders import GIGABYTE, ProjectFolder
from federation.slurm.file_names import path_as_text
from scheduling.files.browsing import note, parts_of
from scheduling.files.errands import PIECE_BYTES, Json, ask
from scheduling.files.places import Place, open_place
from scheduling.models.uploads import Upload
from tenants.access import Actor
from tenants.errors import Conflict, NotFound, Refused, Unavailable

MOST_BYTES = 10**13
MOST_OPEN = 100
UNDER_WAY = timedelta(minutes=5)
REMEMBERED = timedelta(days=2)


class OverQuota(Refused):
    code = "over_quota"
    status = 409


def own_uploads(actor: Actor) -> QuerySet[Upload]:
    return Upload.objects.filter(user=actor.user, project__tenant=actor.tenant)


def find_upload(actor: Actor, upload_id: str) -> Upload:
    upload = own_uploads(actor).filter(pk=upload_id).first()
    if upload is None:
        raise NotFound("There is no such upload. One that is idle for an hour is given up.")
    return upload


def _room(upload: Upload, *, held: bool) -> int | None:
    """By how much its folder may grow, which is negative over the quota. None without a quota.

    Its row is saved first, so that two at once can't both take the last of the room. Once it holds
    room, those that came later have left it that, so only what is in the folder counts.
    """
    if upload.counted_in_id is None:
        return None
    folder = ProjectFolder.objects.filter(pk=upload.counted_in_id)
    quota = folder.values_list("quota_gb", flat=True).first()
    if quota is None:
        return None
    coming = 0
    if not held:
        recently = timezone.now() - UNDER_WAY
        others = Upload.objects.filter(counted_in=upload.counted_in_id, done=False, touched_at__gt=recently)
        growing = others.exclude(pk=upload.pk).filter(size__gt=F("replaced"))
        coming = growing.aggregate(size=Sum(F("size") - F("replaced")))["size"] or 0
    return quota * GIGABYTE - coming - sum(folder.values_list("used_bytes", flat=True))


def _over_quota(upload: Upload, room: int) -> OverQuota:
    folder = upload.counted_in
    assert folder is not None
    return OverQuota(
        f"{upload.path} takes {in_units(upload.size)}, and {folder.project.slug} has "
        f"{in_units(max(0, room))} left of its {folder.quota_gb or 0:,} GB on {folder.volume}. "
        "Delete files, or ask for more storage."
    )


def _require_room(upload: Upload, room: int | None) -> None:
    if room is not None and upload.size - upload.replaced > room:
        raise _over_quota(upload, room)


def marks_of(upload: Upload) -> Json:
    """By these the wrapper knows the draft, before and after it has its name."""
    return {"upload": upload.pk, "inode": upload.inode, "size": upload.size}


@transaction.atomic
def record_arrival(actor: Actor, place: Place, upload: Upload, replaced: int | None = None) -> None:
    """Count and audit it, once. Without `replaced`, it arrived earlier and the reply was lost."""
    upload.received, upload.done = upload.size, True
    if not Upload.objects.filter(pk=upload.pk, done=False).update(received=upload.size, done=True):
        return
    if folder := upload.counted_in:
        if replaced is not None:
            adjust_use(folder, upload.size - replaced)
        elif not (folder.measured_at and folder.measured_at > upload.touched_at):
            adjust_use(folder, upload.size - upload.replaced)
    note(actor, "file.upload", place, parts_of(upload.path), size=upload.size)


def abandon_upload(actor: Actor, upload: Upload) -> None:
    """A file that is whole stays. If the draft can't be deleted now, the site worker does it later."""
    if not upload.done:
        place = open_place(actor, upload.folder, upload.attempt, upload.area)
        try:
            if ask(place, "abandon", parts_of(upload.path), **marks_of(upload))["landed"]:
                record_arrival(actor, place, upload)
        except Unavailable:
            Upload.objects.filter(pk=upload.pk).update(touched_at=timezone.now() - UNDER_WAY)
            raise
        except Refused:
            pass  # its folder is gone or closed, so there is nothing that we could delete
    Upload.objects.filter(pk=upload.pk).delete()


def _give_up(actor: Actor, upload: Upload) -> None:
    with suppress(Refused):
        abandon_upload(actor, upload)


def start_upload(actor: Actor, place: Place, path: str, size: int, *, overwrite: bool = False) -> Upload:
    parts = parts_of(path, named=True)
    if not 0 <= size <= MOST_BYTES:
        raise Refused(f"A file has up to {in_units(MOST_BYTES)}.", "size")
    place.require_access(parts, writing=True)
    place.cluster()
    where = {
        "folder": place.folder,
        "attempt": place.attempt,
        "area": place.area,
        "path": path_as_text(parts),
    }
    unfinished = own_uploads(actor).filter(done=False)
    for earlier in unfinished.filter(**where):
        _give_up(actor, earlier)
    if unfinished.count() >= MOST_OPEN:
        raise Conflict(f"You have {MOST_OPEN} unfinished uploads. Each is given up after an idle hour.")
    folder = place.counted_folder(parts)
    upload = Upload.objects.create(
        project=place.project, user=place.user, size=size, overwrite=overwrite, counted_in=folder, **where
    )
    try:
        begun = ask(place, "begin", parts, upload=upload.pk, overwrite=overwrite)
    except Unavailable:
        # There may be a draft. The row stays for the site worker to clear it, and holds no room.
        Upload.objects.filter(pk=upload.pk).update(touched_at=timezone.now() - UNDER_WAY)
        raise
    except Refused:
        upload.delete()
        raise
    upload.replaced, upload.inode = begun["replaced"], begun["inode"]
    Upload.objects.filter(pk=upload.pk).update(replaced=upload.replaced, inode=upload.inode)
    try:
        _require_room(upload, _room(upload, held=False))
    except OverQuota:
        _give_up(actor, upload)
        raise
    return upload if size else write_piece(actor, upload, 0, b"")


def write_piece(actor: Actor, upload: Upload, offset: int, data: bytes) -> Upload:
    """It is safe to send a piece again. A refusal that would come again gives the upload up."""
    if upload.done:
        return upload
    end = offset + len(data)
    if len(data) > PIECE_BYTES or end > upload.size:
        raise Refused(f"A piece has up to {PIECE_BYTES:,} bytes, and ends by the file's {upload.size:,}.")
    if not 0 <= offset <= upload.received:
        raise Conflict(f"The upload goes on from byte {upload.received}.", "offset")
    place, parts = open_place(actor, upload.folder, upload.attempt, upload.area), parts_of(upload.path)
    row, last = Upload.objects.filter(pk=upload.pk), end == upload.size
    held = upload.touched_at >= timezone.now() - UNDER_WAY
    row.update(touched_at=timezone.now())
    try:
        place.require_access(parts, writing=True)
        room = _room(upload, held=held)
        if not last:  # the wrapper checks the last, as it sees what is replaced now, or has arrived already
            _require_room(upload, room)
        details = {"offset": offset, "overwrite": upload.overwrite, "room": room, **marks_of(upload)}
        reply = ask(place, "write", parts, data, **details)
        if reply.get("no_room"):
            raise _over_quota(upload, room or 0)
    except Unavailable:
        if not held:  # the check may not have been made, so it still holds no room
            row.update(touched_at=upload.touched_at)
        raise
    except Refused:
        _give_up(actor, upload)
        raise
    if last:
        record_arrival(actor, place, upload, reply.get("replaced"))
    else:
        upload.received = max(upload.received, end)
        row.update(received=Greatest("received", end))
    return upload


def upload_file(
    actor: Actor, place: Place, path: str, file: IO[bytes], size: int, *, overwrite: bool
) -> None:
    """All of a file that is at hand."""
    upload = start_upload(actor, place, path, size, overwrite=overwrite)
    try:
        while not upload.done:
            if not (piece := file.read(PIECE_BYTES)):
                raise Refused(f"{upload.path} was cut short.")
            write_piece(actor, upload, upload.received, piece)
    except Refused:
        _give_up(actor, upload)
        raise


def forget_old_uploads() -> None:
    Upload.objects.filter(touched_at__lt=timezone.now() - REMEMBERED).delete()
