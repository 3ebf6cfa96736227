"""Working on files as a member's own Unix user."""

import logging
from base64 import b64decode, b64encode
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from federation.credentials import connect
from federation.models import Cluster
from federation.models.folders import ProjectFolder
from federation.slurm.driver import Slurm
from federation.slurm.errors import NotReady, Rejected, SlurmError
from federation.slurm.file_names import path_parts
from scheduling.files import errands
from scheduling.files.errands import Json
from scheduling.files.places import Place, attempts_with_folders, open_place
from scheduling.files.uploading import marks_of, record_arrival
from scheduling.models.uploads import Upload
from scheduling.site.accounts import why_nameless
from tenants.access import Actor
from tenants.errors import NotFound, Refused, Unavailable
from tenants.models import User

log = logging.getLogger(__name__)

READING = ("list", "read")
IDLE = timedelta(hours=1)


def _as_user(slurm: Slurm, place: Place, request: Json) -> Json:
    name = slurm.access.shared_user or place.user.unix_name
    if not name:
        raise Rejected(why_nameless(place.user.email).removesuffix("."))
    (reply,) = slurm.wrapper.as_user(name, request | {"root": place.root}, errands.WORK_SECONDS)
    return reply


def _carry_out(order: Json, data: bytes) -> Json:
    user = User.objects.get(pk=order["user"])
    folder = (
        ProjectFolder.objects.select_related("project__tenant", "volume").filter(pk=order["folder"]).first()
    )
    attempt = attempts_with_folders().filter(pk=order["attempt"]).first()
    project = folder.project if folder else attempt.workload.project if attempt else None
    actor = Actor.member(user, project.tenant) if project else None
    cluster = Cluster.objects.filter(pk=order["cluster"]).first()
    if actor is None or cluster is None:
        raise NotFound("There is no such folder that you can see.")
    with actor.scope():
        place = open_place(actor, folder, attempt, order["area"])
    request = order["request"] | {"data": b64encode(data).decode()}
    if request["verb"] != "abandon":  # which deletes only their own draft
        parts, deep = tuple(map(b64decode, request["path"])), request.get("recursive", False)
        place.require_access(parts, writing=request["verb"] not in READING, deep=deep)
        if place.attempt:
            nests = [f"{volume.path}/projects" for volume in cluster.volumes.all()]
            request |= {"nests": nests, "checked_root": place.plain_root}
    try:
        return _as_user(connect(cluster), place, request)
    except SlurmError as error:
        kind = Refused if isinstance(error, Rejected) else Unavailable
        raise kind(f"The files can't be reached. {str(error).removesuffix('.')}.") from None


def run_errand(message: str) -> None:
    if (accepted := errands.accept(message)) is None:
        log.warning("A message about a file was dropped: it is forged, stale or repeated.")
        return
    reply = {"refusal": Unavailable.code, "message": "The site worker failed. Its log says why."}
    try:
        reply = _carry_out(*accepted)
    except Refused as error:
        reply = {"refusal": error.code, "message": str(error)}
    finally:
        errands.answer(accepted[0], reply)


def clear_idle_uploads(cluster: Cluster, slurm: Slurm) -> None:
    """Delete what was left of uploads that nobody finished."""
    here = Q(folder__cluster=cluster) | Q(attempt__cluster=cluster)
    idle = Upload.objects.filter(here, done=False, touched_at__lt=timezone.now() - IDLE)
    for upload in idle.order_by("?")[:50]:  # so that one which always fails holds up no other for long
        place = Place(upload.user, upload.project, upload.folder, upload.attempt, upload.area)
        request = errands.wrapper_request("abandon", path_parts(upload.path), **marks_of(upload))
        try:
            if _as_user(slurm, place, request).get("landed"):
                record_arrival(Actor(upload.user, upload.project.tenant), place, upload)
        except NotReady as error:
            log.warning("What is left of upload %s has to wait: %s", upload, error)
            continue
        except (Rejected, Refused) as error:
            log.warning("What is left of upload %s can't be deleted: %s", upload, error)
        upload.delete()
