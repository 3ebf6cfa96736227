"""Giving out uids to people and gids to projects. Each is the same on every cluster, and is given once."""

import logging
import re
from collections.abc import Iterator

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from federation.models.folders import ProjectFolder
from federation.models.unix_ids import UnixId
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce
from tenants.locks import lock_until_commit
from tenants.models import Membership, Project, Token, User
from tenants.models.identities import Provider
from tenants.models.projects import SUBMITTING_ROLES

log = logging.getLogger(__name__)

ALLOCATOR = Actor(rule="Unix accounts and groups are allocated when they are first needed")
LOCK = "Unix names"
NOT_PEOPLE = (65534, 65535)


def _free(ids: range) -> Iterator[int]:
    taken = {*NOT_PEOPLE, *UnixId.objects.values_list("number", flat=True)}
    taken |= {uid for uid in User.objects.values_list("unix_uid", flat=True) if uid}
    # A provider may have had its range before the settings had theirs.
    ends = Provider._base_manager.values_list("first_uid", "last_uid")
    claimed = [range(first, last + 1) for first, last in ends if first and last]
    return (n for n in ids if n not in taken and not any(n in theirs for theirs in claimed))


def _account_name(email: str, uid: int) -> str:
    stem = re.sub(r"[^a-z0-9]", "", email.partition("@")[0]).lstrip("0123456789")
    return f"{stem[:20] or 'user'}-{uid}"


def _group_name(project: Project, gid: int) -> str:
    return f"{project.slurm_account[: 31 - len(str(gid))]}_{gid}"


@transaction.atomic
def allocate_accounts() -> None:
    """For those who may submit and have turned up. Until someone signs in, a claim may yet name theirs."""
    submits = Membership.objects.filter(user=OuterRef("pk"), role__in=SUBMITTING_ROLES)
    came = Q(last_login__isnull=False) | Exists(Token.objects.filter(user=OuterRef("pk")))
    needy = User.objects.filter(Exists(submits), came, is_active=True, unix_name="", unix_uid=None)
    if not (settings.UNIX_UIDS and needy.exists()):
        return
    lock_until_commit(LOCK)
    free, given = _free(settings.UNIX_UIDS), 0
    for user in needy.order_by("pk").select_for_update(no_key=True):
        named = ((uid, _account_name(user.email, uid)) for uid in free)
        found = next((pair for pair in named if not User.objects.filter(unix_name=pair[1]).exists()), None)
        if found is None:
            log.error("MOORAGE_UNIX_UIDS is used up, so %s gets no Unix account.", user)
            break
        uid, name = found
        UnixId.objects.create(number=uid, name=name)
        User.objects.filter(pk=user.pk).update(unix_name=name, unix_uid=uid, unix_managed=True)
        audit.record(ALLOCATOR, "user.unix_account", user, None, name=name, uid=uid)
        given += 1
    if given:
        announce(ALLOCATOR, None, "Unix accounts were allocated")


@transaction.atomic
def allocate_groups() -> None:
    """For the projects that have a folder."""
    needy = Project.objects.filter(
        Exists(ProjectFolder.objects.filter(project=OuterRef("pk"))),
        ~Exists(UnixId.objects.filter(project=OuterRef("pk"))),
    )
    if not (settings.UNIX_GIDS and needy.exists()):
        return
    lock_until_commit(LOCK)
    projects = list(needy.select_related("tenant").order_by("pk"))
    given = list(zip(projects, _free(settings.UNIX_GIDS), strict=False))
    for project, gid in given:
        group = UnixId.objects.create(number=gid, name=_group_name(project, gid), project=project)
        audit.record(ALLOCATOR, "project.unix_group", project, project.tenant, name=group.name, gid=gid)
    if len(given) < len(projects):
        log.error("MOORAGE_UNIX_GIDS is used up, so %s gets no Unix group.", projects[len(given)])
    if given:
        announce(ALLOCATOR, None, "Unix groups were allocated")
