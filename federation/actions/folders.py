"""Projects' folders on volumes, and their storage quotas."""

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import F
from django.db.models.functions import Greatest, Least
from django.utils import timezone

from federation.actions.volumes import grant_volume
from federation.models import Volume, VolumeGrant
from federation.models.folders import ProjectFolder
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.errors import Refused
from tenants.models import Membership, Project, Role, Tenant

MOST_GIGABYTES = 10**9
# Sparse files can add up to any length. This is over every quota, and twice it fits the column.
MOST_USED_BYTES = 2 * 10**18
GRANTED = Q(volume__public=True) | Exists(
    VolumeGrant._base_manager.filter(volume=OuterRef("volume"), project=OuterRef("project"))
)


def usable_folders() -> QuerySet[ProjectFolder]:
    """A folder's row outlives its project's grant, so that its quota is there if the grant comes back."""
    return ProjectFolder.objects.filter(GRANTED).select_related("project__tenant", "volume", "cluster")


def visible_folders(actor: Actor) -> QuerySet[ProjectFolder]:
    return usable_folders().filter(project__in=actor.projects())


def add_missing_folders() -> None:
    """A row for each project on each volume that it may use. A site worker then makes the folder."""
    for volume in Volume.objects.all():
        projects = Project.objects.exclude(tenant__state=Tenant.State.OFFBOARDED).exclude(tenant__house=True)
        if not volume.public:
            projects = projects.filter(pk__in=volume.grants.values("project"))
        missing = projects.exclude(folders__volume=volume).values_list("pk", flat=True)
        quota = volume.folder_quota_gb or None
        rows = [ProjectFolder(project_id=project, volume=volume, quota_gb=quota) for project in missing]
        ProjectFolder.objects.bulk_create(rows, ignore_conflicts=True)


@transaction.atomic
def set_storage_quota(actor: Actor, project: Project, volume: Volume, gigabytes: int | None) -> ProjectFolder:
    """None lifts the quota. The project is granted the volume, if it may not use it yet."""
    actor.require_staff()
    if gigabytes is not None and not 0 <= gigabytes <= MOST_GIGABYTES:
        raise Refused(f"A storage quota is from 0 to {MOST_GIGABYTES:,} GB.", "quota_gb")
    grant_volume(actor, volume, project)
    folder, _ = ProjectFolder.objects.select_for_update().get_or_create(project=project, volume=volume)
    if (before := folder.quota_gb) != gigabytes:
        folder.quota_gb = gigabytes
        folder.save(update_fields=["quota_gb"])
        audit.record(actor, "storage.quota", folder, project.tenant, quota_gb=[str(before), str(gigabytes)])
        _warn(folder)
    return folder


def in_units(size: int) -> str:
    """In powers of ten, as quotas are."""
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if size >= 10**power:
            return f"{size / 10**power:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def _warn(folder: ProjectFolder) -> None:
    """Once each time that it goes over."""
    row = ProjectFolder.objects.filter(pk=folder.pk)
    if not (row.exclude(warned=folder.over_quota).update(warned=folder.over_quota) and folder.over_quota):
        return
    project = folder.project
    in_charge = Membership.objects.filter(
        Q(project=project, role=Role.ADMIN) | Q(tenant=project.tenant, role=Role.OWNER), user__is_active=True
    )
    post_letter(
        project.tenant,
        in_charge.values_list("user__email", flat=True),
        f"{project.slug} is over its storage quota on {folder.volume}",
        f"{folder.path} holds {in_units(folder.used_bytes)}, and its quota is {folder.quota_gb:,} GB.\n\n"
        "Uploads to it are refused until you delete files or the quota is raised. No file is lost.",
        link=f"{project.tenant.portal_url}/projects/{project.slug}/",
        button="See the project",
    )


@transaction.atomic
def record_use(folder: ProjectFolder, size: int, *, whole: bool) -> None:
    """A measurement that ran out of time is a lower bound, so it never lowers the figure."""
    problem = "" if whole else "It could not be measured in full, so it may hold more."
    size = min(size, MOST_USED_BYTES)
    used = size if whole else Greatest(F("used_bytes"), size)
    row = ProjectFolder.objects.filter(pk=folder.pk)
    if row.update(used_bytes=used, measured_at=timezone.now(), problem=problem):
        folder.refresh_from_db(fields=["used_bytes", "quota_gb", "measured_at", "problem"])
        _warn(folder)


def adjust_use(folder: ProjectFolder, change: int) -> None:
    """What an upload added or a deletion freed counts at once, until the next measurement."""
    used = F("used_bytes") + max(-MOST_USED_BYTES, min(change, MOST_USED_BYTES))
    ProjectFolder.objects.filter(pk=folder.pk).update(used_bytes=Least(Greatest(used, 0), MOST_USED_BYTES))
