"""Who sees a request, who decides it, and what it would do."""

from collections.abc import Iterable
from dataclasses import replace

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from portal.approvals.effects import Change, Effect
from portal.approvals.facts import Facts
from portal.approvals.kinds import ask_of
from portal.approvals.kinds.base import Ask
from tenants.access import Actor
from tenants.errors import NotFound
from tenants.models import Tenant
from tenants.models.approvals import Approval, Kind

WAITING = Q(state=Approval.State.PENDING)


def approvals() -> QuerySet[Approval]:
    return Approval.objects.select_related("tenant", "project__tenant", "requester")


def visible_approvals(actor: Actor) -> QuerySet[Approval]:
    """One's own and one's projects'. An owner sees all of the tenant's."""
    if actor.is_staff or actor.can("manage_tenant", actor.member_of):
        return approvals()
    return approvals().filter(Q(requester=actor.user) | Q(project__in=actor.projects()))


def find_approval(actor: Actor, number: int) -> Approval:
    approval = visible_approvals(actor).filter(pk=number).first()
    if approval is None:
        raise NotFound(_("There is no such request that you can see."))
    return approval


def inbox(actor: Actor) -> QuerySet[Approval]:
    """Those that wait, and that the actor may decide."""
    waiting = approvals().filter(WAITING).exclude(requester=actor.user)
    if actor.is_staff:
        return waiting
    owns = actor.can("manage_tenant", actor.member_of)
    return waiting.filter(desk=Approval.Desk.OWNERS) if owns else waiting.none()


def effect_of(approval: Approval, facts: Facts, *, staff: bool, instead: Ask | None = None) -> Effect:
    effect = (instead or ask_of(approval)).effect(approval, facts, staff=staff)
    if approval.tenant.state == Tenant.State.OFFBOARDED:
        return replace(effect, obstacle=_("The tenant has been offboarded."), field="")
    if (approval.tenant_id, approval.requester_id) not in facts.members:
        return replace(effect, obstacle=_("Whoever asked is no longer a member."), field="")
    return effect


def effects_of(actor: Actor, rows: Iterable[Approval]) -> dict[int, Effect]:
    """By id: what each would do or, once it is decided, what it did."""
    rows = list(rows)
    facts = Facts([row for row in rows if row.pending])
    effects = {row.pk: Effect(tuple(Change(**change) for change in row.changes)) for row in rows}
    for row in rows:
        if row.pending:
            # Passing the ceiling is no obstacle to a reservation that waits for staff, whoever looks.
            beyond = row.kind == Kind.RESERVATION and row.desk == Approval.Desk.STAFF
            effects[row.pk] = effect_of(row, facts, staff=actor.is_staff or beyond)
    return effects
