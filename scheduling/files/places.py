"""The folders that a member may open: their projects', and those of their own workloads."""

import posixpath
from dataclasses import dataclass

from django.db.models import QuerySet
from django_scopes import scopes_disabled

from federation.actions.folders import usable_folders, visible_folders
from federation.actions.logins import resides
from federation.models import Cluster, Volume
from federation.models.folders import ProjectFolder
from scheduling.models import Attempt
from scheduling.visibility import find_workload
from tenants.access import Actor
from tenants.errors import Conflict, Forbidden, NotFound, Refused, Unavailable
from tenants.models import Project, User

AREAS = ("directory", "output", "state")


def areas_of(attempt: Attempt) -> dict[str, str]:
    """Its working folder, and where they are others, that of its log and its state folder."""
    workload = attempt.workload
    logs = "" if attempt.stdout == "/dev/null" else posixpath.dirname(attempt.stdout).replace("%%", "%")
    state_root = workload.state_volume.state_path if workload.state_volume else ""
    found: dict[str, str] = {}
    for area, path in zip(
        AREAS, (attempt.directory, logs, state_root and f"{state_root}/{workload.pk}"), strict=True
    ):
        if path.startswith("/") and path not in found.values():
            found[area] = path
    return found


@dataclass(frozen=True)
class Place:
    """A project's folder, or one area of an attempt, as one user opens it."""

    user: User
    project: Project
    folder: ProjectFolder | None = None
    attempt: Attempt | None = None
    area: str = ""

    @property
    def root(self) -> str:
        if self.folder:
            return self.folder.path
        assert self.attempt is not None
        if self.area not in (areas := areas_of(self.attempt)):
            raise NotFound(f"{self.attempt.workload_id} has no {self.area} folder of its own.")
        return areas[self.area]

    @property
    def address(self) -> dict[str, str]:
        """What `find_place` takes to find it again."""
        if self.folder:
            return {"project": self.project.slug, "volume": self.folder.volume.name}
        assert self.attempt is not None
        return {"workload": self.attempt.workload_id, "attempt": str(self.attempt.number), "area": self.area}

    def cluster(self) -> Cluster:
        """One that answers, and can reach it."""
        if self.attempt:
            able = [self.attempt.cluster]
            if able[0].membership == Cluster.Membership.REMOVED:
                raise Refused(f"The files are on {able[0]}, which has been removed.")
        else:
            assert self.folder is not None
            if not self.folder.ready:
                why = self.folder.problem or "Try again in a minute."
                raise Unavailable(f"The folder of {self.folder} hasn't been made yet. {why}")
            maker = self.folder.cluster_id
            mounting = [
                c for c in self.folder.volume.clusters.all() if resides(self.project, c) and not c.observed
            ]
            able = sorted(mounting, key=lambda cluster: cluster.pk != maker)
            if not able:
                raise Refused(f"No cluster that {self.project.slug} may use mounts {self.folder.volume}.")
        for cluster in able:
            if cluster.online:
                return cluster
        raise Unavailable(f"{able[0]} is not answering, so the files can't be reached just now.")

    @property
    def plain_root(self) -> str:
        return "/" + posixpath.normpath(self.root).lstrip("/")

    @scopes_disabled()
    def _folders_at(self, parts: tuple[bytes, ...], *, deep: bool = False) -> list[ProjectFolder]:
        """Any tenant's folders that hold this path or that it lists, and if `deep`, that it holds."""
        whole, found = posixpath.join(self.plain_root.encode(), *parts) + b"/", []
        for volume in Volume.objects.all():
            nest = f"{volume.path}/projects/".encode()
            folders = ProjectFolder.objects.filter(volume=volume).select_related("project__tenant", "volume")
            if whole == nest or (deep and nest.startswith(whole)):
                found += list(folders)
            elif whole.startswith(nest):
                name = whole.removeprefix(nest).partition(b"/")[0].decode(errors="replace")
                tenant, _, project = name.partition("_")
                found += list(folders.filter(project__tenant__slug=tenant, project__slug=project))
        return found

    def require_access(self, parts: tuple[bytes, ...], *, writing: bool, deep: bool = False) -> None:
        """A workload works where its submitter chose, so each project's folder there has its own say."""
        actor, projects = Actor(self.user, self.project.tenant), [self.project]
        for folder in [] if self.folder else self._folders_at(parts, deep=deep):
            if folder.project.tenant_id != self.project.tenant_id:
                raise NotFound("There is no such file or folder that you can see.", "path")
            with actor.scope():
                projects.append(open_place(actor, folder).project)
        for project in projects:
            if writing and project.expired:
                raise Conflict(f"{project.slug} has expired, so its files can be read but not changed.")

    def counted_folder(self, parts: tuple[bytes, ...]) -> ProjectFolder | None:
        """The project's folder that holds this path. A workload may work inside one."""
        if self.folder:
            return self.folder
        whole = posixpath.join(self.plain_root.encode(), *parts) + b"/"
        return next((f for f in self._folders_at(parts) if whole.startswith(f"{f.path}/".encode())), None)


def open_place(
    actor: Actor, folder: ProjectFolder | None = None, attempt: Attempt | None = None, area: str = ""
) -> Place:
    """The one check of who may. The web process makes it, and the site worker makes it again."""
    project = folder.project if folder else attempt.workload.project if attempt else None
    assert project is not None
    if actor.member_of != project.tenant or actor.user is None or actor.onlooker:
        raise Forbidden("Only the project's members can open its files.")
    actor.require("submit_work", project)
    if folder and not usable_folders().filter(pk=folder.pk).exists():
        raise NotFound(f"{project.slug} may no longer use {folder.volume}.")
    if attempt and attempt.workload.user_id != actor.user.pk:
        raise Forbidden("A workload's folders are private to whoever submitted it. Its log is on its page.")
    return Place(actor.user, project, folder, attempt, area)


def attempts_with_folders() -> QuerySet[Attempt]:
    related = ("cluster", "workload__project__tenant", "workload__state_volume")
    return Attempt.objects.exclude(directory="").select_related(*related)


def _project_folder(actor: Actor, project: Project, volume: str) -> ProjectFolder:
    folders = visible_folders(actor).filter(project=project)
    found = list(folders.filter(volume__name=volume) if volume else folders)
    if not found:
        raise NotFound(f"{project.slug} has no folder on {repr(volume) if volume else 'any volume'}.")
    if len(found) > 1:
        names = ", ".join(folder.volume.name for folder in found)
        raise Refused(f"{project.slug} has folders on several volumes. Name one of: {names}.", "volume")
    return found[0]


def find_place(
    actor: Actor,
    *,
    project: str = "",
    volume: str = "",
    workload: str = "",
    attempt: int | None = None,
    area: str = "",
) -> Place:
    if bool(project) == bool(workload) or (volume and workload) or (project and (attempt or area)):
        raise Refused("Name either a project, and perhaps a volume, or a workload.", "project")
    if project:
        return open_place(actor, _project_folder(actor, actor.project(project), volume))
    attempts = attempts_with_folders().filter(workload=find_workload(actor, workload))
    found = (
        attempts.filter(number=attempt) if attempt else attempts.exclude(aside=Attempt.Aside.INCOMING)
    ).last()
    if found is None:
        if away := Attempt.objects.filter(workload=workload).exclude(remote_id="").last():
            raise Conflict(f"The files of {workload} are on {away.cluster}, which is another Moorage.")
        which = f"Attempt {attempt} of {workload}" if attempt else workload
        raise Conflict(f"{which} hasn't reached a cluster, so it has no folder.")
    return open_place(actor, attempt=found, area=area or AREAS[0])
