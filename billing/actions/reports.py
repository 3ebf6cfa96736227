from decimal import Decimal

from django.db import transaction

from billing.reports.report import utilisation_target
from tenants.access import Actor
from tenants.actions import audit
from tenants.locks import lock_until_commit


@transaction.atomic
def set_utilisation_target(actor: Actor, percent: Decimal) -> None:
    actor.require_staff()
    lock_until_commit("the utilisation target")
    row = utilisation_target()
    if changed := audit.assign(row, {"percent": percent}):
        row.save()
        audit.record(actor, "utilisation_target.update", row, None, **changed)
