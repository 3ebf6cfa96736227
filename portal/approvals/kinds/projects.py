"""A new project, and a longer term for one."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from django.utils.text import slugify
from django.utils.translation import gettext as _

from inference.counters import tell_gateways
from inference.gateway.names import Part
from portal.approvals.effects import Change, Effect, Size
from portal.approvals.facts import Facts
from portal.approvals.kinds.base import Ask, project_of
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.members import set_role
from tenants.actions.projects import create_project, set_expiry
from tenants.errors import Refused
from tenants.models import Project, Role
from tenants.models.approvals import Approval, Kind


def _days(since: datetime, until: datetime) -> int:
    return math.ceil((until - since) / timedelta(days=1))


@dataclass(frozen=True, kw_only=True)
class ProjectAsk(Ask):
    kind = Kind.PROJECT

    name: str
    slug: str = ""
    description: str = ""
    expires_at: datetime | None = None

    def authorise(self, actor: Actor, approval: Approval) -> None:
        """Any role will do, a guest's too."""
        if approval.project:
            raise Refused("A request for a new project names no other.", "project")

    def checked(self, actor: Actor, approval: Approval) -> Self:
        audit.assign(Project(), {"name": self.name, "description": self.description})
        slug = self.slug.lower() or slugify(self.name.replace("_", " "))[:40].strip("-")
        if not slug:
            raise Refused(_("Give it a short name too, in lower-case letters, digits and hyphens."), "slug")
        audit.assign(Project(), {"slug": slug})
        return replace(self, slug=slug)

    def desk(self, approval: Approval, facts: Facts) -> Approval.Desk:
        return Approval.Desk.OWNERS

    def subject(self) -> str:
        return self.slug

    def title(self, approval: Approval) -> str:
        return _("New project: %s") % self.name

    def effect(self, approval: Approval, facts: Facts, *, staff: bool) -> Effect:
        changes = (
            Change(_("New project"), "", f"{self.name} ({self.slug})"),
            Change(_("Its admin"), "", approval.requester.email),
            Change.of(_("Expires"), "", self.expires_at or _("Never")),
        )
        if (approval.tenant_id, self.slug) in facts.taken_slugs:
            taken = _("There is already a project with the short name %s.") % self.slug
            return Effect(changes, obstacle=taken, field="slug")
        if self.expires_at and self.expires_at <= facts.now:
            return Effect(changes, obstacle=_("The end of its term has passed."), field="expires_at")
        days = _days(facts.now, self.expires_at) if self.expires_at else None
        return Effect(changes, (_("Its work counts against the tenant's contract."),), size=Size(days))

    def grant(self, actor: Actor, approval: Approval, facts: Facts) -> None:
        approval.project = create_project(actor, approval.tenant, self.slug, self.name, self.description)
        set_expiry(actor, approval.project, self.expires_at)
        set_role(actor, approval.project, approval.requester.email, Role.ADMIN)


@dataclass(frozen=True, kw_only=True)
class RenewalAsk(Ask):
    kind = Kind.RENEWAL

    expires_at: datetime

    def desk(self, approval: Approval, facts: Facts) -> Approval.Desk:
        return Approval.Desk.OWNERS

    def subject(self) -> str:
        return "term"

    def title(self, approval: Approval) -> str:
        return _("Renewal of %s") % project_of(approval).slug

    def effect(self, approval: Approval, facts: Facts, *, staff: bool) -> Effect:
        project = project_of(approval)
        changes = (Change.of(_("Expires"), project.expires_at or _("Never"), self.expires_at),)
        if project.expires_at is None:
            return Effect(changes, obstacle=_("The project never expires, so it needs no renewal."))
        since = max(project.expires_at, facts.now)
        if self.expires_at <= since:
            why = _("The new term has to end in the future, and after the present one.")
            return Effect(changes, obstacle=why, field="expires_at")
        if project.expired_by(facts.now):
            note = _("It has expired. This reopens it.")
        else:
            note = _("Until this is approved, access continues to the end of the present term.")
        return Effect(changes, (note,), size=Size(_days(since, self.expires_at)))

    def grant(self, actor: Actor, approval: Approval, facts: Facts) -> None:
        set_expiry(actor, project_of(approval), self.expires_at)
        tell_gateways(Part.KEYS)
