"""Making projects' folders on a cluster's volumes, and measuring them."""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta

from django.conf import settings
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from federation.actions.folders import GRANTED, record_use
from federation.actions.logins import resides
from federation.models import Cluster
from federation.models.folders import ProjectFolder
from federation.models.unix_ids import UnixId
from federation.slurm.driver import Slurm
from federation.slurm.errors import Rejected, SlurmError
from federation.slurm.provisioning import Folder, make_folders, measure_folder
from tenants.access import Actor
from tenants.actions import audit
from tenants.models import Tenant

log = logging.getLogger(__name__)

KEEPER = Actor(rule="each project has a folder on its volumes")
FOLDERS_A_CALL = 200
SECONDS_A_FOLDER = 60
SECONDS_A_ROUND = 120


def _in_its_care(cluster: Cluster) -> QuerySet[ProjectFolder]:
    """The cluster that made a folder looks after it, for as long as it answers and mounts the volume."""
    others = Cluster.objects.filter(state=Cluster.State.ONLINE).exclude(pk=cluster.pk)
    elsewhere = ProjectFolder.objects.filter(ready=True, cluster__in=others, volume__clusters=F("cluster"))
    folders = ProjectFolder.objects.filter(volume__clusters=cluster).exclude(pk__in=elsewhere.values("pk"))
    return folders.select_related("project__tenant", "volume")


def _make(cluster: Cluster, slurm: Slurm, openings: Sequence[tuple[ProjectFolder, str]]) -> None:
    groups = {group.project_id: (group.number, group.name) for group in UnixId.objects.exclude(project=None)}
    wanted, problems = {}, {}
    for folder, opening in openings:
        if not (folder.ready or resides(folder.project, cluster)):
            problems[folder] = "It is outside the project's regions"
        elif slurm.access.provision_rules and folder.project_id not in groups:
            problems[folder] = "The project has no Unix group. Staff can set or widen MOORAGE_UNIX_GIDS"
        else:
            gid, group = groups.get(folder.project_id, (None, ""))
            wanted[folder] = Folder(folder.volume.path, folder.name, gid, group, opening)
    try:
        if wanted:
            problems |= dict(zip(wanted, make_folders(slurm, list(wanted.values())), strict=True))
    except SlurmError as error:
        problems |= dict.fromkeys(wanted, str(error))
    for folder, opening in openings:
        row = ProjectFolder.objects.filter(pk=folder.pk, volume__path=folder.volume.path)
        if why := problems[folder]:
            # Another cluster may have made it meanwhile.
            row.filter(Q(ready=False) | Q(cluster=cluster)).update(problem=f"On {cluster}: {why}.")
        else:
            row.update(ready=True, cluster=cluster, opening=opening, problem="")
            if folder.opening != opening:
                audit.record(KEEPER, f"folder.{opening}", folder, folder.project.tenant, path=folder.path)


def set_up_folders(cluster: Cluster, slurm: Slurm) -> None:
    """Make those that are missing, and open or close those whose project's standing has changed."""
    folders, due = _in_its_care(cluster), []
    granted = set(folders.filter(GRANTED).values_list("pk", flat=True))
    for folder in folders:
        project = folder.project
        usable = folder.pk in granted and project.tenant.state != Tenant.State.OFFBOARDED
        opening = "closed" if not usable else "read" if project.expired else "write"
        changed = (folder.opening, folder.cluster_id) != (opening, cluster.pk)
        if changed and (folder.ready or usable):
            due.append((folder, opening))
    for first in range(0, len(due), FOLDERS_A_CALL):
        _make(cluster, slurm, due[first : first + FOLDERS_A_CALL])


def _unmeasured(folder: ProjectFolder, cluster: Cluster, why: object, **changes: str) -> None:
    """It goes to the back of the line, as if it had been measured."""
    problem = f"It could not be measured on {cluster}: {why}."
    ProjectFolder.objects.filter(pk=folder.pk).update(problem=problem, measured_at=timezone.now(), **changes)


def measure_folders(cluster: Cluster, slurm: Slurm) -> None:
    """Those that were measured longest ago come first, so a round that runs out of time starves none."""
    stale = Q(measured_at=None) | Q(
        measured_at__lt=timezone.now() - timedelta(seconds=settings.STORAGE_SECONDS)
    )
    due = _in_its_care(cluster).filter(stale, GRANTED, ready=True, cluster=cluster)
    deadline = time.monotonic() + SECONDS_A_ROUND
    for folder in due.order_by(F("measured_at").asc(nulls_first=True)):
        if time.monotonic() > deadline:
            return
        try:
            size, whole = measure_folder(slurm, Folder(folder.volume.path, folder.name), SECONDS_A_FOLDER)
            record_use(folder, size, whole=whole)
        except Rejected as error:
            _unmeasured(
                folder, cluster, error, opening=""
            )  # it may be gone, so the next round makes it again
        except SlurmError as error:
            _unmeasured(folder, cluster, error)
        except Exception:
            log.exception("%s could not be measured.", folder)
            _unmeasured(folder, cluster, "The site worker failed. Its log says why")
