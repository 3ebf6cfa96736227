"""What staff say of a machine: where it stands, and how it is reached."""

import re
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from federation.actions.clusters import require_slurm
from federation.actions.racks import assign, begin_change, clashes, store
from federation.actions.sampling import is_fresh
from federation.hardware.access import Address, parse_fingerprint
from federation.hardware.bmc import BmcError
from federation.hardware.gpus.fetching import target_of
from federation.hardware.gpus.values import NoReading
from federation.models import Cluster, Machine, MachineEvent, Node
from federation.signals import machines_changed
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Refused, validate_fields
from tenants.models import ChangeRequest

FROM_THE_BMC = ("power", "health", "faults", "watts", "celsius", "cap_watts", "sensors")
OF_THE_BMC = ("inventory", "emulated", "bmc_seen_at", "bmc_error", "bmc_failures", "bmc_due_at")
SECRET_IN_A_QUERY = re.compile("pass|pwd|token|key|secret|auth", re.IGNORECASE)


def _unread(*names: str) -> dict[str, Any]:
    blank = Machine()
    return {name: getattr(blank, name) for name in names}


def listed_machines() -> QuerySet[Machine]:
    return Machine.objects.filter(cluster__in=Cluster.objects.all()).select_related("cluster", "rack__site")


def as_known_now(machine: Machine) -> Machine:
    """For showing, not for saving. With its site worker away, a machine's last readings don't stand."""
    now = timezone.now()
    if not is_fresh(machine.bmc_seen_at, settings.BMC_SECONDS, now):
        vars(machine).update(_unread(*FROM_THE_BMC))
    if not is_fresh(machine.gpus_seen_at, settings.GPU_SECONDS, now):
        machine.gpus = []
    return machine


def _checked(name: str, text: str) -> str:
    """No error repeats the text, in which someone may have put a password."""
    try:
        if name == "bmc_fingerprint":
            return parse_fingerprint(text)
        if name == "bmc_url":
            Address.parse(text)
        elif name == "metrics_url":
            target_of(text)
            if SECRET_IN_A_QUERY.search(urlsplit(text).query):
                raise Refused(
                    "The address of GPU metrics is shown to staff, so it can't hold a secret.", name
                )
        elif not re.fullmatch(r"\w[\w.-]{0,79}", text):
            raise Refused("The BMC secret is the name of a file on the site worker, never a password.", name)
    except BmcError as error:
        raise Refused(str(error), name) from None
    except NoReading as error:
        raise Refused(f"The address of GPU metrics is wrong. {error}", name) from None
    return text


def _check_whole(machine: Machine) -> None:
    validate_fields(machine, ["name"])
    if machine.pk is None:
        require_slurm(machine.cluster, "machines", "cluster")
    if machine.pk is None and not re.fullmatch(r"\w[\w.-]*", machine.name, re.ASCII):
        raise Refused(f"{machine.name[:80]!r} can't be one node's name in Slurm.", "name")
    if machine.pk is None and machine.cluster.machines.filter(name=machine.name).exists():
        raise Conflict(f"{machine.cluster} already has a machine {machine.name!r}.", "name")
    if machine.position is not None and machine.rack is None:
        raise Refused(f"{machine} has a position, but no rack.", "rack")
    if machine.idle_watts and machine.most_watts and machine.idle_watts > machine.most_watts:
        raise Refused(f"{machine} can't draw more when idle than at full load.", "idle_watts")


def _place(machine: Machine) -> str:
    if machine.rack is None:
        return "Taken out of its rack"
    unit = f", unit {machine.position}" if machine.position else ""
    return f"Placed at {machine.rack.site}, rack {machine.rack}{unit}"


@transaction.atomic
def save_machine(actor: Actor, machine: Machine, /, *, alone: bool = True, **given: Any) -> list[str]:
    """Returns the fields that changed. Unless it is saved `alone`, the caller looks for `clashes`."""
    begin_change(actor, machine)
    for name in ("bmc_url", "bmc_secret", "bmc_fingerprint", "metrics_url"):
        if given.get(name):
            given[name] = _checked(name, given[name].strip())
    if "rack" in given and given["rack"] != machine.rack:
        given.setdefault("position", None)
    new, changed = machine.pk is None, assign(machine, given)
    _check_whole(machine)
    if not new and "bmc_url" in changed:
        if waiting := machine.operations.filter(request__state__in=ChangeRequest.OPEN).first():
            raise Conflict(f"Request {waiting.request_id} is for the BMC that {machine} has now.", "bmc_url")
        Machine.objects.filter(pk=machine.pk).update(**_unread(*FROM_THE_BMC, *OF_THE_BMC))
    if not new and "metrics_url" in changed:
        Machine.objects.filter(pk=machine.pk).update(**_unread("gpus", "gpus_seen_at", "gpus_error"))
    if store(actor, machine, changed) or new:
        machines_changed.send(Machine, cluster=machine.cluster)
    told = ["Discovered"] * new + [_place(machine)] * bool(changed.keys() & {"rack", "position"})
    for text in told:
        machine.events.create(kind=MachineEvent.Kind.LIFECYCLE, text=text, actor=str(actor))
    for clash in clashes() if alone and changed else ():
        if machine.pk in clash.machines:
            raise Conflict(clash.message, clash.field)
    return list(changed)


@transaction.atomic
def remove_machine(actor: Actor, machine: Machine) -> None:
    """For one that was entered by mistake. Any other is retired, and keeps its history."""
    begin_change(actor, machine)
    in_slurm = Node.objects.filter(cluster=machine.cluster, name=machine.name).exists()
    if in_slurm or machine.lifecycle != Machine.Lifecycle.DISCOVERED or machine.operations.exists():
        raise Conflict(f"{machine} has been in use. Retire it, which keeps its history.")
    audit.record(actor, "machine.remove", machine, None, cluster=machine.cluster.name)
    machines_changed.send(Machine, cluster=machine.cluster)
    machine.delete()
