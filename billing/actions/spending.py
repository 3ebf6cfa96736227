"""Counting what is spent, warning of it, and halting new work when nothing is left."""

from collections.abc import Collection, Sequence
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from billing.reading.parties import billing_contacts
from billing.reading.purses import Purse, purses_of
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.actions.tenants import announce
from tenants.locks import lock_until_commit
from tenants.models import Halt, Role, Tenant

SPENDING_LOCK = "the count of spending"
COUNTING = Actor(rule="no new work starts once a cap, a grant or prepaid credit is used up")


def _warn(purse: Purse) -> None:
    whose = f"Project {purse.project.slug}" if purse.project else purse.tenant.name
    to = billing_contacts(purse.tenant)
    if purse.project and not purse.currency:
        to += purse.project.memberships.filter(role=Role.ADMIN, user__is_active=True).values_list(
            "user__email", flat=True
        )
    if not purse.stops_work:
        effect = "What it doesn't cover is invoiced as usual."
    elif purse.level == 100:
        effect = "No new work starts, and keys are refused. What is running goes on."
    else:
        effect = "Once it is used up, no new work starts."
    figures = f"{purse.spelled(purse.used)} of {purse.spelled(purse.size)}"
    post_letter(
        purse.tenant,
        to,
        f"{whose} has used {'all' if purse.level == 100 else f'{purse.level}%'} of its {purse.name}",
        f"{f'{whose} has used {figures}' if purse.size else 'None is in force'}. {effect}",
        link=f"{purse.tenant.portal_url}/{'billing' if purse.currency else 'quotas'}/",
        button="See what is left",
    )
    subject = purse.project or purse.tenant.slug
    audit.record(
        COUNTING, "spending.warning", subject, purse.tenant, of=purse.name, percent=purse.level, used=figures
    )


def _record(purse: Purse, now: datetime) -> None:
    """Each warning is given once, until the month or the amount is another."""
    occasion = f"{purse.renews_at:%Y-%m-%d} {purse.size.normalize():f}"
    given = max((row.warned for row in purse.used_of if row.warned.startswith(f"{occasion} ")), default="")
    if (warning := f"{occasion} {purse.level:03}") > given and purse.level:
        _warn(purse)
        given = warning
    for row, used in purse.used_of.items():
        type(row).objects.filter(pk=row.pk).update(used=used, counted_at=now, warned=given)


def _halt(tenants: Collection[Tenant], purses: Sequence[Purse]) -> None:
    wanted = {}
    for purse in sorted(purses, key=lambda purse: purse.renews_at):
        if purse.stops_work and purse.level == 100:
            whose = "project" if purse.project else "tenant"
            reason = f"The {whose} has used up its {purse.name}, so no new work starts."
            wanted[purse.tenant, purse.project] = (reason, purse.renews_at)
    halts = Halt.objects.filter(tenant__in=tenants).select_related("tenant", "project__tenant")
    standing = {(row.tenant, row.project): (row.reason, row.until) for row in halts}
    for tenant, project in {key for key, _ in wanted.items() ^ standing.items()}:
        halts.filter(tenant=tenant, project=project).delete()
        subject = project or tenant.slug
        if (tenant, project) in wanted:
            reason, until = wanted[tenant, project]
            Halt.objects.create(tenant=tenant, project=project, reason=reason, until=until)
            audit.record(COUNTING, "spending.halt", subject, tenant, reason=reason)
        else:
            audit.record(COUNTING, "spending.resume", subject, tenant)
        announce(COUNTING, tenant, f"What {subject} may spend has run out, or been renewed")


@transaction.atomic
def count_spending(tenants: Collection[Tenant]) -> None:
    lock_until_commit(SPENDING_LOCK)
    now = timezone.now()
    purses = purses_of(tenants, now)
    for purse in purses:
        _record(purse, now)
    _halt(tenants, purses)
