from dataclasses import dataclass
from typing import Self

from django.utils.translation import gettext as _

from federation.actions import volumes
from federation.actions.folders import MOST_GIGABYTES, in_units, set_storage_quota
from portal.approvals.effects import Change, Effect, Size, figure
from portal.approvals.facts import Facts
from portal.approvals.kinds.base import Ask, project_of
from tenants.access import Actor
from tenants.errors import Refused
from tenants.locks import lock_until_commit
from tenants.models.approvals import Approval, Kind


@dataclass(frozen=True, kw_only=True)
class StorageAsk(Ask):
    kind = Kind.STORAGE

    volume: str
    gigabytes: int

    def checked(self, actor: Actor, approval: Approval) -> Self:
        if not 1 <= self.gigabytes <= MOST_GIGABYTES:
            raise Refused(_("Ask for 1 to %s GB.") % figure(MOST_GIGABYTES), "gigabytes")
        names = list(volumes.visible_volumes(actor).values_list("name", flat=True))
        if self.volume not in names:
            words = {"name": self.volume[:40], "names": ", ".join(names) or _("none")}
            raise Refused(_("There is no volume %(name)s. Yours are: %(names)s.") % words, "volume")
        return self

    def lock(self, approval: Approval) -> None:
        lock_until_commit(volumes.LOCK)

    def subject(self) -> str:
        return self.volume

    def title(self, approval: Approval) -> str:
        words = {"size": figure(self.gigabytes), "volume": self.volume, "whom": project_of(approval).slug}
        return _("%(size)s GB on %(volume)s for %(whom)s") % words

    def effect(self, approval: Approval, facts: Facts, *, staff: bool) -> Effect:
        volume = facts.volumes.get(self.volume)
        if volume is None:
            return Effect(obstacle=_("The volume %s has been deleted.") % self.volume, field="volume")
        key, what = (project_of(approval).pk, volume.pk), _("GB on %s") % volume.name
        folder, new = facts.folders.get(key), figure(self.gigabytes)
        if not (volume.public or key in facts.grants):
            return Effect((Change(what, _("No access"), new),), (_("The project is granted the volume."),))
        notes = (_("%s is used.") % in_units(folder.used_bytes if folder else 0),)
        if folder is None or folder.quota_gb is None:
            limit = _("There is no such quota now, so this adds a limit.")
            return Effect((Change(what, _("No limit"), new),), (limit, *notes))
        changes, more = (Change(what, figure(folder.quota_gb), new),), self.gigabytes - folder.quota_gb
        if not more:
            return Effect(changes, obstacle=_("That is its quota already."), field="gigabytes")
        return Effect(changes, notes, size=Size(more, of=volume.name) if more > 0 else None)

    def grant(self, actor: Actor, approval: Approval, facts: Facts) -> None:
        set_storage_quota(actor, project_of(approval), facts.volumes[self.volume], self.gigabytes)
