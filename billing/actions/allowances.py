"""Giving and taking away prepaid credit, grants and spending caps."""

from datetime import datetime
from decimal import Decimal

from django.db import transaction
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from billing.actions.amounts import check_amount, currency_for
from billing.actions.drafts import BILLING_LOCK
from billing.actions.spending import SPENDING_LOCK, count_spending
from billing.models import Grant, Line, Prepayment, SpendingCap
from billing.rating.money import spelled
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Forbidden, NotFound, Refused
from tenants.locks import lock_until_commit
from tenants.models import Project, Tenant

Allowance = Prepayment | Grant | SpendingCap


def visible_grants(actor: Actor) -> QuerySet[Grant]:
    """They hold no money, so members see those that their work draws on."""
    grants = Grant.objects.select_related("tenant", "project")
    if actor.is_staff or actor.can("view_billing", actor.member_of):
        return grants
    return (
        grants.filter(Q(project=None) | Q(project__in=actor.projects()))
        if actor.projects()
        else grants.none()
    )


def find_holder(actor: Actor, tenant: str, project: str) -> Tenant | Project:
    """A billing contact has no role in a project, and may cap it all the same."""
    if project and actor.is_staff:
        return actor.project(project, tenant)
    found = actor.find_tenant(tenant)
    actor.require("view_billing", found)
    if holder := Project.objects.filter(tenant=found, slug=project).first() if project else found:
        return holder
    raise NotFound(f"There is no project {project[:40]!r} that you can see.")


def _place(holder: Tenant | Project) -> tuple[Tenant, Project | None]:
    tenant, project = (holder.tenant, holder) if isinstance(holder, Project) else (holder, None)
    if tenant.house:
        raise Refused("The operator's own tenant is never billed.", "tenant")
    return tenant, project


def _store(actor: Actor, row: Allowance, fields: dict[str, object]) -> None:
    changed = audit.assign(row, fields)
    if not isinstance(row, SpendingCap) and row.ends and row.ends <= row.starts:
        raise Refused("It must end after it starts.", "ends")
    if changed or row.pk is None:
        row.save()
        audit.record(actor, f"{row._meta.model_name}.set", row, row.tenant, **changed)
        count_spending([row.tenant])
        row.refresh_from_db()


@transaction.atomic
def set_prepayment(
    actor: Actor,
    tenant: Tenant,
    reference: str,
    amount: Decimal,
    *,
    currency: str = "",
    starts: datetime | None = None,
    ends: datetime | None = None,
    stops_work: bool | None = None,
) -> Prepayment:
    """The reference names it, so giving one twice never doubles the credit."""
    actor.require_staff()
    lock_until_commit(BILLING_LOCK)
    lock_until_commit(SPENDING_LOCK)
    row = Prepayment.objects.filter(tenant=tenant, reference=reference).first()
    row = row or Prepayment(tenant=tenant, currency=currency_for(tenant, currency), starts=timezone.now())
    if currency.upper() not in ("", row.currency):
        raise Conflict(
            f"{row} is in {row.currency}. Give credit in another currency its own reference.", "currency"
        )
    check_amount(amount, row.currency)
    drawn = -Line.objects.filter(prepayment=row).aggregate(n=Sum("amount", default=0))["n"] if row.pk else 0
    if 0 <= amount < drawn:
        raise Conflict(
            f"Invoices and drafts have drawn {spelled(Decimal(drawn), row.currency)} of it.", "amount"
        )
    fields = {
        "reference": reference,
        "amount": amount,
        "starts": starts,
        "ends": ends,
        "stops_work": stops_work,
    }
    _store(actor, row, fields)
    return row


@transaction.atomic
def set_grant(
    actor: Actor,
    holder: Tenant | Project,
    reference: str,
    gpu_hours: Decimal,
    *,
    ends: datetime,
    starts: datetime | None = None,
) -> Grant:
    actor.require_staff()
    lock_until_commit(SPENDING_LOCK)
    tenant, project = _place(holder)
    row = Grant.objects.filter(tenant=tenant, reference=reference).first()
    row = row or Grant(tenant=tenant, project=project, starts=timezone.now())
    if row.project != project:
        raise Conflict(f"Grant {row} is {row.project or tenant.slug}'s. Use another reference.", "reference")
    _store(actor, row, {"reference": reference, "gpu_hours": gpu_hours, "starts": starts, "ends": ends})
    return row


@transaction.atomic
def set_cap(
    actor: Actor,
    holder: Tenant | Project,
    amount: Decimal,
    *,
    currency: str = "",
    warn_percent: int | None = None,
) -> SpendingCap:
    """Staff and the tenant each have their own, and both hold."""
    tenant, project = _place(holder)
    actor.require("view_billing", tenant)
    lock_until_commit(SPENDING_LOCK)
    which = {
        "tenant": tenant,
        "project": project,
        "currency": currency_for(tenant, currency),
        "by_staff": actor.is_staff,
    }
    row = SpendingCap.objects.filter(**which).first() or SpendingCap(**which)
    check_amount(amount, row.currency)
    _store(actor, row, {"amount": amount, "warn_percent": warn_percent})
    return row


@transaction.atomic
def remove_allowance(actor: Actor, row: Allowance) -> None:
    if isinstance(row, SpendingCap):
        actor.require("view_billing", row.tenant)
        if row.by_staff and not actor.is_staff:
            raise Forbidden("The operator set this cap, so only staff can lift it.")
    else:
        actor.require_staff()
    if isinstance(row, Prepayment):
        lock_until_commit(BILLING_LOCK)
        if row.lines.exists():
            raise Conflict("An invoice or a draft has drawn on it. Lower its amount, or end it.")
    lock_until_commit(SPENDING_LOCK)
    audit.record(actor, f"{row._meta.model_name}.remove", row, row.tenant)
    type(row).objects.filter(pk=row.pk).delete()
    count_spending([row.tenant])
