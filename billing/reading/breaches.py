"""The service levels that a month missed."""

from collections.abc import Collection
from datetime import date

from billing.levels.budget import Health
from billing.levels.results import Result, all_levels, covering, results_of
from billing.models.levels import ServiceLevel
from billing.rating.charges import Kind
from billing.rating.credits import Breach


def _breach(result: Result) -> Breach:
    level = result.level
    if level.indicator in ServiceLevel.OF_GPUS:
        kinds, subject = {Kind.RESERVED}, level.subject
    elif level.dedicated:  # its tokens cost nothing, and its GPUs are charged under their own names
        kinds, subject = {Kind.ENDPOINT}, ""
    else:
        kinds, subject = {Kind.INPUT_TOKENS, Kind.OUTPUT_TOKENS}, level.subject
    return Breach(
        level=level.pk,
        contract=level.contract_id,
        description=str(result),
        percent=result.terms.credit_percent,
        kinds=frozenset(kinds),
        subject=subject,
    )


def breaches_in(month: date, tenants: Collection[int]) -> dict[int, list[Breach]]:
    """By tenant. Only those that earn a credit."""
    found: dict[int, list[Breach]] = {}
    for result in results_of(all_levels().filter(covering(month), contract__tenant__in=tenants), month):
        if result.budget.health == Health.SPENT and result.terms.credit_percent:
            found.setdefault(result.level.contract.tenant_id, []).append(_breach(result))
    return found
