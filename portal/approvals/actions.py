"""Asking, and deciding. A lock for each tenant puts these in order, so each request is settled once."""

from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from portal.approvals import mail
from portal.approvals.effects import Effect
from portal.approvals.facts import Facts
from portal.approvals.kinds import ask_of
from portal.approvals.kinds.base import Ask
from portal.approvals.kinds.projects import ProjectAsk, RenewalAsk
from portal.approvals.reading import WAITING, approvals, effect_of
from portal.approvals.rules import rule_for
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Forbidden, Refused
from tenants.locks import lock_until_commit
from tenants.models import Membership, Project, Role, Tenant
from tenants.models.approvals import Approval, Kind

State = Approval.State
MOST_WAITING, MOST_A_DAY = 10, 50  # for one person in one tenant; each request is mail to somebody
DOUBLE_CLICK = timedelta(minutes=1)
DEPARTURE = Actor(rule="whoever asked has left")


def _lock(tenant: Tenant) -> None:
    lock_until_commit(f"approvals of tenant {tenant.pk}")


def _reload(approval: Approval) -> None:
    approval.refresh_from_db(from_queryset=approvals())


def _repeat_of(new: Approval) -> Approval | None:
    just_granted = Q(state=State.APPROVED, created_at__gt=timezone.now() - DOUBLE_CLICK)
    alike = approvals().filter(tenant=new.tenant, kind=new.kind, subject=new.subject)
    if same := alike.filter(WAITING | just_granted, requester=new.requester, asked=new.asked).first():
        return same
    if rival := alike.filter(WAITING).first():
        raise Conflict(_("Request #%s for the same thing is still waiting.") % rival.pk)
    return None


def _limit(new: Approval) -> None:
    own = Approval.objects.filter(tenant=new.tenant, requester=new.requester)
    if own.filter(WAITING).count() >= MOST_WAITING:
        raise Conflict(_("You have %s requests waiting. Withdraw one, or wait for an answer.") % MOST_WAITING)
    if own.filter(created_at__gt=timezone.now() - timedelta(days=1)).count() >= MOST_A_DAY:
        raise Conflict(_("You have made %s requests within a day. Try again tomorrow.") % MOST_A_DAY)


def _require_hands(actor: Actor) -> None:
    if actor.onlooker:
        raise Forbidden(_("You are only viewing this portal. Decide requests in the admin."))


@transaction.atomic
def ask(actor: Actor, wish: Ask, project: Project | None, reason: str) -> Approval:
    """A rule may approve it at once. Asking for the same again gives the first request."""
    tenant = actor.member_of
    _require_hands(actor)
    assert actor.user is not None
    approval = Approval(tenant=tenant, project=project, kind=wish.kind, requester=actor.user)
    wish.authorise(actor, approval)
    if not reason.strip():
        raise Refused(_("Say what it is for: whoever decides reads this."), "reason")
    audit.assign(approval, {"reason": reason})
    wish = wish.checked(actor, approval)
    approval.asked, approval.title = wish.as_json(), " ".join(wish.title(approval).split())
    # A model is the whole tenant's, whichever project asks for it.
    approval.subject = f"{project.slug if project and wish.kind != Kind.MODEL else ''}:{wish.subject()}"
    _lock(tenant)
    if earlier := _repeat_of(approval):
        return earlier
    _limit(approval)

    facts = Facts([approval])
    # Whether a model of that name exists is not for a tenant to find out.
    effect = effect_of(approval, facts, staff=wish.kind != Kind.MODEL)
    if effect.obstacle:
        raise Refused(effect.obstacle, effect.field)
    approval.desk = wish.desk(approval, facts)
    approval.save()
    audit.record(actor, "approval.ask", approval, tenant, kind=approval.kind, asked=approval.asked)
    if not _approved_by_rule(approval, facts):
        mail.tell_deciders(approval, effect)
    return approval


def _approved_by_rule(approval: Approval, facts: Facts) -> bool:
    if not rule_for(approval, effect_of(approval, facts, staff=True).size):
        return False
    try:
        with transaction.atomic():
            # Only now is the action's lock worth taking, and under it the size can no longer change.
            facts = _held_facts(approval)
            effect = effect_of(approval, facts, staff=True)
            if not ((size := effect.size) and (rule := rule_for(approval, size))):
                return False
            approval.ruled_size, approval.ruled_per, approval.ruled_of = size.amount or 0, size.per, size.of
            _grant(Actor(rule=rule.name), approval, ask_of(approval), facts, effect, "")
    except Refused:
        _reload(approval)  # a person will see why
        return False
    return True


def _held_facts(approval: Approval) -> Facts:
    ask_of(approval).lock(approval)
    _reload(approval)
    return Facts([approval])


def _settle(actor: Actor, approval: Approval, state: State, note: str) -> None:
    audit.assign(approval, {"note": note})
    approval.state, approval.decided_at = state, timezone.now()
    approval.decider, approval.decided_by = actor.user, str(actor)
    approval.save()
    details = {"kind": approval.kind, "note": note, "changes": approval.changes}
    audit.record(actor, f"approval.{state}", approval, approval.tenant, **details)


def _grant(actor: Actor, approval: Approval, wish: Ask, facts: Facts, effect: Effect, note: str) -> None:
    if effect.obstacle:
        raise Conflict(_("It can't be granted. %s") % effect.obstacle, effect.field)
    with actor.scope():
        wish.grant(actor, approval, facts)
    approval.changes = [asdict(change) for change in effect.changes]
    _settle(actor, approval, State.APPROVED, note)
    mail.tell_requester(approval)


def _is_open(actor: Actor, approval: Approval, state: State) -> bool:
    """False if the actor has settled it that way already, as by a double click."""
    _lock(approval.tenant)
    _reload(approval)
    if approval.pending or (approval.state, approval.decider) == (state, actor.user):
        return approval.pending
    words = {"number": approval.pk, "state": approval.state, "who": approval.decided_by}
    raise Conflict(_("Request #%(number)s has already been %(state)s by %(who)s.") % words)


def _require_decider(actor: Actor, approval: Approval) -> None:
    _require_hands(actor)
    if actor.user == approval.requester:
        raise Forbidden(_("Nobody decides their own request. You can withdraw it."))
    if approval.desk == Approval.Desk.STAFF:
        actor.require_staff()
    actor.require("manage_tenant", approval.tenant)


@transaction.atomic
def approve(
    actor: Actor, approval: Approval, seen: str, *, note: str = "", expires_at: datetime | None = None
) -> None:
    """`seen` is the digest of the effect that was shown. `expires_at` replaces the term asked for."""
    _require_decider(actor, approval)
    if not _is_open(actor, approval, State.APPROVED):
        return
    wish, facts = ask_of(approval), _held_facts(approval)
    effect = effect_of(approval, facts, staff=actor.is_staff)
    if effect.digest != seen and (expires_at or not effect.obstacle):
        raise Conflict(
            _("What request #%s would change is no longer the same. Look at it again.") % approval.pk
        )
    if expires_at:
        if not isinstance(wish, ProjectAsk | RenewalAsk):
            raise Refused(_("Only a project or a renewal has a term."), "expires_at")
        wish = replace(wish, expires_at=expires_at)
        effect = effect_of(approval, facts, staff=actor.is_staff, instead=wish)
    _grant(actor, approval, wish, facts, effect, note)


@transaction.atomic
def reject(actor: Actor, approval: Approval, note: str) -> None:
    _require_decider(actor, approval)
    if not note.strip():
        raise Refused(_("Say why: whoever asked reads this."), "note")
    if _is_open(actor, approval, State.REJECTED):
        _settle(actor, approval, State.REJECTED, note)
        mail.tell_requester(approval)


@transaction.atomic
def withdraw(actor: Actor, approval: Approval) -> None:
    _require_hands(actor)
    if actor != DEPARTURE and actor.user != approval.requester:
        raise Forbidden(_("Only whoever made a request can withdraw it."))
    if _is_open(actor, approval, State.WITHDRAWN):
        _settle(actor, approval, State.WITHDRAWN, "")


def withdraw_orphans() -> None:
    """They can't be granted, and would keep anyone else from asking for the same."""
    roles = Membership.objects.filter(tenant=OuterRef("tenant"), user=OuterRef("requester"))
    in_project = roles.filter(Q(project=OuterRef("project")) | Q(role=Role.OWNER))
    gone = ~Q(Exists(roles)) | (Q(project__isnull=False) & ~Q(Exists(in_project)))
    gone |= Q(requester__is_active=False) | Q(tenant__state=Tenant.State.OFFBOARDED)
    for approval in approvals().filter(WAITING, gone):
        with suppress(Conflict):
            withdraw(DEPARTURE, approval)
