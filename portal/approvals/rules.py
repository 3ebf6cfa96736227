"""The operator's rules, which approve small requests as they are made."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, Q, Sum
from django.utils import timezone
from django_scopes import scopes_disabled

from inference.windows import Per
from portal.approvals.effects import Size
from scheduling.models import Period
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import NotFound, Refused, validate_fields
from tenants.models import Tenant
from tenants.models.approvals import OWNERS_KINDS, Approval, ApprovalRule, Kind

SETTINGS = ("name", "per", "only", "most", "total", "days")
PERIODS: dict[str, list[str]] = {Kind.QUOTA: ["", *Period.values], Kind.BUDGET: [per.value for per in Per]}
NARROWED = (Kind.QUOTA, Kind.RESERVATION, Kind.STORAGE, Kind.MODEL)
UNITS = (
    "Quota: GPUs, or with a period GPU-hours. Budget: token units. Reservation: GPU-hours. Storage: GB. "
    "Model access: models. Renewal: days, and the total is each project's. "
    "Project: days of its term in one request, and projects in the total."
)


def _check(rule: ApprovalRule) -> None:
    validate_fields(rule, ["kind", *SETTINGS])
    if rule.kind != Kind.MODEL:
        rule.only = rule.only.lower()
    if rule.kind in OWNERS_KINDS and rule.tenant is None:
        raise Refused(
            f"A tenant's owners decide a {rule.kind}, so the rule has to name the tenant.", "tenant"
        )
    periods = PERIODS.get(rule.kind, [""])
    if rule.per not in periods:
        known = ", ".join(period or "none" for period in periods)
        raise Refused(f"The period of a rule for a {rule.kind} is one of: {known}.", "per")
    if rule.only and rule.kind not in NARROWED:
        raise Refused(f"A rule for a {rule.kind} can't be narrowed to one thing.", "only")
    if rule.kind == Kind.MODEL and not rule.only:
        raise Refused("Name the model, or a tenant could have any whose name it can guess.", "only")


def _described(rule: ApprovalRule) -> dict[str, Any]:
    scope = {"kind": rule.kind, "for": rule.tenant.slug if rule.tenant else "every tenant"}
    return scope | {name: getattr(rule, name) for name in SETTINGS}


@transaction.atomic
def create_rule(actor: Actor, kind: str, tenant: Tenant | None = None, **settings: Any) -> ApprovalRule:
    """It applies to requests that are made from now on."""
    actor.require_staff()
    rule = ApprovalRule(kind=kind, tenant=tenant, **settings)
    _check(rule)
    rule.save()
    audit.record(actor, "approval_rule.create", rule, None, **_described(rule))
    return rule


def _lock(actor: Actor, rule: ApprovalRule) -> None:
    actor.require_staff()
    try:
        rule.refresh_from_db(from_queryset=ApprovalRule.objects.select_for_update())
    except ApprovalRule.DoesNotExist:
        raise NotFound(f"The rule {rule} has been deleted.") from None


@transaction.atomic
def update_rule(actor: Actor, rule: ApprovalRule, **settings: Any) -> None:
    """None clears `most` or `days`."""
    _lock(actor, rule)
    pairs = {name: [getattr(rule, name), settings[name]] for name in SETTINGS if name in settings}
    if changed := {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}:
        for name in changed:
            setattr(rule, name, settings[name])
        _check(rule)
        rule.save()
        audit.record(actor, "approval_rule.update", rule, None, **changed)


@transaction.atomic
def delete_rule(actor: Actor, rule: ApprovalRule) -> None:
    _lock(actor, rule)
    audit.record(actor, "approval_rule.delete", rule, None, **_described(rule))
    ApprovalRule.objects.filter(pk=rule.pk).delete()


def _has_room(rule: ApprovalRule, approval: Approval, size: Size) -> bool:
    """What any rule gave to anyone in the tenant counts, so more people, projects or rules gain nothing."""
    given = Approval.objects.filter(
        tenant=approval.tenant, kind=approval.kind, ruled_size__isnull=False, ruled_per=size.per
    )
    if rule.only:
        given = given.filter(ruled_of=rule.only)
    if rule.days:
        given = given.filter(decided_at__gt=timezone.now() - timedelta(days=rule.days))
    if approval.kind == Kind.RENEWAL:
        given = given.filter(project=approval.project)
    before = given.aggregate(size=Sum("ruled_size", default=0), count=Count("pk"))
    if approval.kind == Kind.PROJECT:
        return before["count"] < rule.total
    return before["size"] + size.amount <= rule.total


@scopes_disabled()
def rule_for(approval: Approval, size: Size | None) -> ApprovalRule | None:
    """Call it under the tenant's lock on approvals, so that two requests can't share the same room."""
    if size is None or approval.tenant.state != Tenant.State.ACTIVE:
        return None
    rules = ApprovalRule.objects.filter(
        Q(tenant=None) | Q(tenant=approval.tenant),
        kind=approval.kind,
        only__in=["", size.of],
        per=size.per,
    )
    for rule in rules:
        small = rule.most is None or (size.amount is not None and size.amount <= rule.most)
        if small and _has_room(rule, approval, size):
            return rule
    return None
