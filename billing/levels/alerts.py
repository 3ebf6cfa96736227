"""Telling staff and the tenant, once a month each, that a budget burns fast and that it is spent."""

from django.db import transaction
from django.utils import timezone

from billing.levels.budget import Health
from billing.levels.results import (
    Result,
    all_levels,
    covering,
    last_hour,
    plain,
    questions_for,
    results_of,
    this_month,
)
from billing.models.levels import LevelAlert
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.models import Membership, Role, User

WATCH = Actor(rule="service levels are watched")
NEWS = {Health.BURNING: "is burning fast", Health.SPENT: "is spent"}


def _body(result: Result) -> str:
    figures = {name: plain(value) for name, value in result.figures().items()}
    lines = [
        f"Contract {result.level.contract}. {result}.",
        f"{figures['bad']} of {figures['total']} {result.unit} fell short, and {figures['budget']} may.",
    ]
    if result.budget.health == Health.BURNING:
        lines.append(f"In the last hour the budget went {figures['burn_rate']} times as fast as it can last.")
    if credit := result.terms.credit_percent:
        lines.append(f"If the month misses the objective, {plain(credit)}% of its charges for this go back.")
    return "\n\n".join(lines)


@transaction.atomic
def _alert(result: Result) -> None:
    level, health, tenant = result.level, result.budget.health, result.level.contract.tenant
    if not LevelAlert.objects.get_or_create(level=level, month=result.month, health=health)[1]:
        return
    facts = {"level": level.pk, "contract": level.contract.reference, "month": f"{result.month:%Y-%m}"}
    audit.record(WATCH, f"service_level.{health}", level, tenant, **facts, attainment=str(result.attainment))
    subject, body = f"{level}: the error budget {NEWS[health]}", _body(result)
    theirs = Membership.objects.filter(
        tenant=tenant, role__in=[Role.OWNER, Role.BILLING], user__is_active=True
    )
    link = f"{tenant.portal_url}/service-levels/?month={result.month:%Y-%m}"
    post_letter(
        tenant,
        theirs.values_list("user__email", flat=True),
        subject,
        body,
        link=link,
        button="Service levels",
    )
    staff = User.objects.filter(is_superuser=True, is_active=True).values_list("email", flat=True)
    post_letter(None, staff, f"{tenant.slug}: {subject}", body)


def send_alerts(*, thorough: bool) -> None:
    """Summing a month is costly, so unless `thorough` it is done only where the last hour had a failure."""
    now, month = timezone.now(), this_month()
    told = LevelAlert.objects.filter(month=month, health=Health.SPENT).values("level")
    levels = list(all_levels().filter(covering(month)).exclude(pk__in=told))
    if not thorough:
        questions = questions_for(levels, month, now)
        levels = [q.level for q, hour in zip(questions, last_hour(questions, now), strict=True) if hour.bad]
    for result in results_of(levels, month):
        if result.budget.health in NEWS:
            _alert(result)
