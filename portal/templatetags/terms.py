"""What a project's page says of its term."""

from dataclasses import dataclass
from datetime import timedelta

from django import template
from django.utils import timezone

from portal.approvals.expiry import NOTICE_DAYS
from portal.approvals.reading import WAITING
from tenants.access import Actor
from tenants.models import Project
from tenants.models.approvals import Approval, Kind

register = template.Library()


@dataclass(frozen=True, slots=True)
class Term:
    near: bool
    renewal: Approval | None
    may_ask: bool
    may_set: bool


@register.simple_tag
def term_of(project: Project, actor: Actor) -> Term:
    ends = project.expires_at is not None
    return Term(
        near=project.expired_by(timezone.now() + timedelta(days=max(NOTICE_DAYS))),
        renewal=project.approvals.filter(WAITING, kind=Kind.RENEWAL).first() if ends else None,
        may_ask=ends and (actor.can("submit_work", project) or actor.can("manage_project", project)),
        may_set=actor.can("manage_tenant", project.tenant),
    )
