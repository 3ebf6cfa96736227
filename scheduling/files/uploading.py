"""An upload goes in pieces to a hidden draft, which gets its name only when it is whole."""

from contextlib import suppress
from datetime import timedelta
from typing import IO

from django.db.models import QuerySet, Sum
from django.db.models.functions import Greatest
from django.utils import timezone

from federation.actions.folders import adjust_use, in_units
from federation.models.folders import ProjectFolder
from federation.slurm.file_names import path_as_text
from scheduling.files.browsing import note, parts_of
from scheduling.files.errands import PIECE_BYTES, ask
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


def _require_room(folder: ProjectFolder | None, upload: Upload, replaced: int = 0) -> None:
    """Its row is saved first, so that two at once can't both take the last of the room."""
    if folder is None or folder.quota_bytes is None:
        return
    others = Upload.objects.filter(folder=folder, done=False, touched_at__gt=timezone.now() - UNDER_WAY)
    coming = others.exclude(pk=upload.pk).aggregate(size=Sum("size"))["size"] or 0
    folder.refresh_from_db(fields=["used_bytes"])
    if folder.used_bytes + coming + upload.size - replaced > folder.quota_bytes:
        left = in_units(max(0, folder.quota_bytes - folder.used_bytes - coming))
        raise OverQuota(
            f"{upload.path} takes {in_units(upload.size)}, and {folder.project.slug} has {left} left of its "
            f"{folder.quota_gb:,} GB on {folder.volume}. Delete files, or ask for more storage."
        )


def abandon_upload(actor: Actor, upload: Upload) -> None:
    """A file that is whole stays. If the draft can't be deleted now, the site worker does it later."""
    if not upload.done:
        place = open_place(actor, upload.folder, upload.attempt, upload.area)
        try:
            ask(place, "abandon", parts_of(upload.path), upload=upload.pk)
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
    place.require_writable()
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
        project=place.project, user=place.user, size=size, overwrite=overwrite, **where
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
    try:
        _require_room(folder, upload, begun["replaced"])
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
    folder, row = place.counted_folder(parts), Upload.objects.filter(pk=upload.pk)
    idle = upload.touched_at < timezone.now() - UNDER_WAY
    row.update(touched_at=timezone.now())
    try:
        place.require_writable()
        if idle and not upload.overwrite:
            _require_room(folder, upload)  # it held none meanwhile
        details = {"upload": upload.pk, "offset": offset, "size": upload.size, "overwrite": upload.overwrite}
        reply = ask(place, "write", parts, data, **details)
    except Unavailable:
        raise
    except Refused:
        _give_up(actor, upload)
        raise
    upload.received, upload.done = max(upload.received, end), end == upload.size
    if row.filter(done=False).update(received=Greatest("received", end), done=upload.done) and upload.done:
        if folder:
            adjust_use(folder, upload.size - reply["replaced"])
        note(actor, "file.upload", place, parts, size=upload.size)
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
