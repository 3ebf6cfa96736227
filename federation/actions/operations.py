"""Asking a machine's BMC to do something."""

from django.db import transaction

from federation.models import BmcOperation, Machine
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.requests import draft_request, file_requests
from tenants.errors import Conflict
from tenants.models import ChangeRequest


@transaction.atomic
def request_operation(
    actor: Actor,
    machine: Machine,
    action: BmcOperation.Action,
    argument: str = "",
    *,
    reason: str,
    rule: str = "",
) -> BmcOperation:
    """With a rule, it is approved by that. Without one, it waits in the approval queue."""
    actor.require_staff()
    if not machine.bmc_url:
        raise Conflict(f"{machine} has no BMC address.")
    change = f"{action.label}: {machine} {argument}".strip()
    kind, cluster = ChangeRequest.Kind.BMC, machine.cluster.name
    (request,) = file_requests(
        [draft_request(actor, kind, cluster, reason=reason, rule=rule, subject=machine.pk, changes=[change])]
    )
    audit.record(actor, "machine.operation", machine, None, operation=action.value, request=request.pk)
    return BmcOperation.objects.create(machine=machine, action=action, argument=argument, request=request)
