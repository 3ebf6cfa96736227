"""Asking a machine's BMC to do something."""

import re

from django.db import transaction

from federation.hardware.bmc import BOOT_DEVICES
from federation.models import BmcOperation, Machine
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.requests import draft_request, file_requests
from tenants.errors import Conflict, Refused
from tenants.models import ChangeRequest

Action = BmcOperation.Action
MOST_WATTS = 1_000_000
LONGEST_IMAGE = 1000


def _watts(argument: str) -> str:
    if argument and not (re.fullmatch(r"[0-9]{1,7}", argument) and 0 < int(argument) <= MOST_WATTS):
        raise Refused(f"Give whole watts from 1 to {MOST_WATTS:,}, or nothing to lift the cap.", "argument")
    return argument and str(int(argument))


def _device(argument: str) -> str:
    if argument.lower() not in BOOT_DEVICES:
        raise Refused(f"The boot device is one of {', '.join(BOOT_DEVICES)}.", "argument")
    return argument.lower()


def _image(argument: str) -> str:
    found = re.fullmatch(r"(?:https?|nfs|cifs|smb)://([!-.0-~]+)/[!-~]+", argument)
    if not found or len(argument) > LONGEST_IMAGE:
        wanted = f"an http, https, nfs, cifs or smb URL of up to {LONGEST_IMAGE} characters"
        raise Refused(f"Give the image as {wanted}.", "argument")
    if "@" in found[1]:
        raise Refused("The image's URL is shown to staff, so it can't hold a login.", "argument")
    return argument


ARGUMENTS = {Action.CAP: _watts, Action.BOOT: _device, Action.INSERT: _image}


def checked_argument(machine: Machine, action: BmcOperation.Action, argument: str) -> str:
    if not machine.bmc_url:
        raise Conflict(f"{machine} has no BMC address.")
    if machine.bmc_url.lower().startswith("ipmi:") and action in (*ARGUMENTS, Action.EJECT):
        raise Conflict(f"{machine} is reached over IPMI, where only the power can be switched.")
    if action in ARGUMENTS:
        return ARGUMENTS[action](argument.strip())
    if argument.strip():
        raise Refused(f"{action.label} takes no argument.", "argument")
    return ""


def describe(machine: Machine, action: BmcOperation.Action, argument: str) -> str:
    """What the approver sees. The site worker does nothing that differs from it."""
    return f"{action.label}: {machine} {argument}".strip()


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
    argument = checked_argument(machine, action, argument)
    change = describe(machine, action, argument)
    kind, cluster = ChangeRequest.Kind.BMC, machine.cluster.name
    (request,) = file_requests(
        [draft_request(actor, kind, cluster, reason=reason, rule=rule, subject=machine.pk, changes=[change])]
    )
    audit.record(actor, "machine.operation", machine, None, operation=action.value, request=request.pk)
    return BmcOperation.objects.create(machine=machine, action=action, argument=argument, request=request)
