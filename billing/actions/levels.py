"""Staff set service levels. A change holds from the start of this month, and never in one that is over."""

from decimal import Decimal

from django.db import transaction

from billing.levels.results import this_month
from billing.models.levels import FormerLevel, ServiceLevel
from inference.reading.catalogue import usable_models
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, NotFound, Refused, validate_fields
from tenants.locks import lock_until_commit
from tenants.models import Contract

TERMS = ("objective", "threshold_seconds", "credit_percent")


def _lock(actor: Actor, contract_id: int) -> None:
    actor.require_staff()
    lock_until_commit(f"contract {contract_id}'s service levels")


def _current(actor: Actor, level: ServiceLevel) -> ServiceLevel:
    _lock(actor, level.contract_id)
    found = ServiceLevel.objects.select_related("contract__tenant").filter(pk=level.pk, until=None).first()
    if found is None:
        raise NotFound("This service level has been removed.")
    return found


def _check_terms(level: ServiceLevel) -> None:
    validate_fields(level, TERMS)
    timed, name = level.indicator in ServiceLevel.TIMED, level.get_indicator_display()
    if timed and level.threshold_seconds is None:
        raise Refused(f"{name} needs a threshold, in seconds.", "threshold_seconds")
    if not timed and level.threshold_seconds is not None:
        raise Refused(f"{name} has no threshold. Leave it out.", "threshold_seconds")


def _check_subject(level: ServiceLevel) -> None:
    """A misspelt one would measure nothing, and so never be missed."""
    contract = level.contract
    if level.indicator in ServiceLevel.OF_GPUS:
        names, lacks = {row.gpu_model for row in contract.reserved.all()}, f"Contract {contract} reserves no"
        if not names:
            raise Refused(f"{lacks} GPUs.", "indicator")
    else:
        models = {model.name: model for model in usable_models(contract.tenant)}
        names, lacks = set(models), f"Tenant {contract.tenant.slug} has no model"
        named = models.get(level.subject)
        level.dedicated = bool(named and named.project_id and not named.url)
    if level.subject and level.subject not in names:
        choices = ", ".join(sorted(names)[:20]) or "none"
        raise Refused(f"{lacks} {level.subject!r}. The choices are: {choices}.", "subject")


@transaction.atomic
def add_level(
    actor: Actor, contract: Contract, indicator: str, subject: str = "", **terms: Decimal | None
) -> ServiceLevel:
    _lock(actor, contract.pk)
    level = ServiceLevel(contract=contract, indicator=indicator, subject=subject, since=this_month(), **terms)
    validate_fields(level, ["indicator", "subject"])
    _check_terms(level)
    _check_subject(level)
    if contract.service_levels.filter(indicator=indicator, subject=subject, until=None).exists():
        raise Conflict(f"Contract {contract} already has this service level. Change that one.")
    level.save()
    details = {name: str(getattr(level, name)) for name in TERMS}
    audit.record(actor, "service_level.add", level, contract.tenant, contract=contract.reference, **details)
    return level


@transaction.atomic
def change_level(actor: Actor, level: ServiceLevel, **terms: Decimal | None) -> list[str]:
    """Returns the terms that changed."""
    level, month = _current(actor, level), this_month()
    before = {name: getattr(level, name) for name in TERMS}
    changed = {
        name: [str(before[name]), str(value)] for name, value in terms.items() if before[name] != value
    }
    if not changed:
        return []
    for name, value in terms.items():
        setattr(level, name, value)
    _check_terms(level)
    if level.since < month:
        FormerLevel.objects.get_or_create(level=level, until=month, defaults=before)
    level.save()
    contract = level.contract
    audit.record(
        actor, "service_level.change", level, contract.tenant, contract=contract.reference, **changed
    )
    return list(changed)


@transaction.atomic
def remove_level(actor: Actor, level: ServiceLevel) -> None:
    level = _current(actor, level)
    level.until = this_month()
    level.save(update_fields=["until"])
    audit.record(
        actor, "service_level.remove", level, level.contract.tenant, contract=level.contract.reference
    )
