from collections.abc import Collection
from pathlib import PurePosixPath

from django.db import transaction
from django.db.models import ForeignObjectRel, Q, QuerySet

from federation.actions.clusters import find_cluster, require_slurm
from federation.models import Cluster, Volume, VolumeGrant
from federation.signals import fleet_changed
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, NotFound, Refused
from tenants.locks import lock_until_commit
from tenants.models import Project

LOCK = "volumes"


def _public_or_granted(grants: QuerySet[VolumeGrant]) -> QuerySet[Volume]:
    return Volume.objects.filter(Q(public=True) | Q(pk__in=grants.values("volume")))


def volumes_of(project: Project) -> QuerySet[Volume]:
    """Those that the project's work may use."""
    return _public_or_granted(VolumeGrant.objects.filter(project=project))


def visible_volumes(actor: Actor) -> QuerySet[Volume]:
    if actor.is_staff:
        return Volume.objects.all()
    return _public_or_granted(VolumeGrant.objects.filter(project__in=actor.projects()))


def _announce(clusters: Collection[Cluster]) -> None:
    for cluster in clusters:
        fleet_changed.send(Cluster, cluster=cluster)


def _cluster(name: str, field: str) -> Cluster:
    try:
        cluster = find_cluster(name)
    except NotFound as error:
        raise Refused(str(error), field) from None
    require_slurm(cluster, "volumes", field)
    return cluster


def _save(
    volume: Volume, clusters: Collection[str] | None = None, home: str | None = None, **settings: object
) -> dict[str, list[str]]:
    changed = audit.assign(volume, settings)
    if volume.state_path and not PurePosixPath(volume.state_path).is_relative_to(volume.path):
        raise Refused(
            f"The state path {volume.state_path} is not on the volume, which is at {volume.path}.",
            "state_path",
        )
    before = set(volume.clusters.all()) if volume.pk else set()
    mounts = before if clusters is None else {_cluster(name, "clusters") for name in clusters}
    if mounts != before:
        changed["clusters"] = [", ".join(sorted(c.name for c in each)) for each in (before, mounts)]
    if home is not None and home != (was := volume.home.name if volume.home else ""):
        volume.home, changed["home"] = _cluster(home, "home") if home else None, [was, home]
    if volume.home and volume.home not in mounts:
        raise Refused(f"{volume.home} is the home of {volume}, so it must mount it.", "home")
    if changed:
        volume.save()
        volume.clusters.set(mounts)
        if "path" in changed:
            volume.folders.update(ready=False, opening="", measured_at=None)
        _announce(before | mounts)
    return changed


@transaction.atomic
def create_volume(
    actor: Actor,
    name: str,
    *,
    kind: str = "",
    path: str = "",
    clusters: Collection[str] = (),
    home: str = "",
    **settings: object,
) -> Volume:
    """Record a file system that the site has mounted. Clusters are given by name."""
    actor.require_staff()
    lock_until_commit(LOCK)
    volume = Volume()
    audit.assign(volume, {"name": name})
    if Volume.objects.filter(name=name).exists():
        raise Conflict(f"There is already a volume {name!r}.", "name")
    changed = _save(volume, clusters, home, kind=kind, path=path, **settings)
    audit.record(actor, "volume.create", volume, None, **changed)
    return volume


@transaction.atomic
def update_volume(
    actor: Actor,
    volume: Volume,
    *,
    clusters: Collection[str] | None = None,
    home: str | None = None,
    **settings: object,
) -> list[str]:
    """`clusters` replaces its mounts, and an empty `home` clears it. Returns the fields that changed."""
    actor.require_staff()
    _lock(volume)
    changed = _save(volume, clusters, home, **settings)
    if changed:
        audit.record(actor, "volume.update", volume, None, **changed)
    return list(changed)


def _lock(volume: Volume) -> None:
    lock_until_commit(LOCK)
    try:
        volume.refresh_from_db()
    except Volume.DoesNotExist:
        raise NotFound(f"The volume {volume} has been deleted.") from None


@transaction.atomic
def set_volume_grants(actor: Actor, volume: Volume, projects: Collection[Project]) -> bool:
    """These projects, and no others, may use it while it isn't public. Returns whether anything changed."""
    actor.require_staff()
    _lock(volume)
    grants = VolumeGrant.objects.filter(volume=volume)
    held = {grant.project for grant in grants.select_related("project__tenant")}
    grants.exclude(project__in=projects).delete()
    for project in sorted(held ^ set(projects), key=str):
        if project not in held:
            VolumeGrant.objects.create(volume=volume, project=project)
        action = "volume.revoke" if project in held else "volume.grant"
        audit.record(actor, action, f"{volume} for {project}", project.tenant)
    if held == set(projects):
        return False
    _announce(list(volume.clusters.all()))
    return True


@transaction.atomic
def grant_volume(actor: Actor, volume: Volume, project: Project) -> None:
    """Let one more project use it, unless it already may."""
    actor.require_staff()
    _lock(volume)
    if not volume.public and VolumeGrant.objects.get_or_create(volume=volume, project=project)[1]:
        audit.record(actor, "volume.grant", f"{volume} for {project}", project.tenant)
        _announce(list(volume.clusters.all()))


@transaction.atomic
def delete_volume(actor: Actor, volume: Volume) -> None:
    """Forget it. No file is touched."""
    actor.require_staff()
    _lock(volume)
    volume.folders.all().delete()
    # Whatever refers to it, in apps that this one can't import too.
    relations = [r for r in Volume._meta.get_fields(include_hidden=True) if isinstance(r, ForeignObjectRel)]
    for field in (relation.field for relation in relations if not relation.field.model._meta.auto_created):
        if count := field.model._base_manager.filter(**{field.name: volume}).count():
            what = field.model._meta.verbose_name_plural if count > 1 else field.model._meta.verbose_name
            raise Conflict(f"{volume} can't be deleted while it has {count:,} {what}.")
    audit.record(actor, "volume.delete", volume, None, path=volume.path)
    _announce(list(volume.clusters.all()))
    Volume.objects.filter(pk=volume.pk).delete()
