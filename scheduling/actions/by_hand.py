"""What staff do to a machine themselves, and what they are told of its work first."""

from django.db import transaction

from federation.actions.lifecycle import set_lifecycle
from federation.actions.operations import request_operation
from federation.hardware.gpus.tying import cards_by_slurm_index
from federation.models import BmcOperation, Machine, Node
from scheduling.actions.incidents import attempts_on
from tenants.access import Actor
from tenants.actions.requests import approve_request
from tenants.errors import Conflict, Refused

Action = BmcOperation.Action
ENDS_WORK = (Action.OFF, Action.SHUT_DOWN, Action.RESET, Action.CYCLE)


def node_of(machine: Machine) -> Node | None:
    return Node.objects.filter(cluster=machine.cluster_id, name=machine.name).first()


def work_on(machine: Machine) -> list[str]:
    """In words."""
    attempts, node = attempts_on(machine), node_of(machine)
    known = {index for attempt in attempts for index in attempt.held.get(machine.name, ())}
    others = set(node.busy if node else ()) - known
    lines = sorted({f"{attempt.workload.name} ({attempt.workload_id})" for attempt in attempts})
    return lines + [f"other Slurm jobs, on {len(others)} of its GPUs"] * bool(others)


def workloads_by_card(machine: Machine) -> dict[int, list[str]]:
    """The ids of those on each GPU that has been read."""
    node, cards = node_of(machine), machine.gpu_readings
    order = cards_by_slurm_index(cards, node.gpus if node else 0)
    found: dict[int, list[str]] = {card.index: [] for card in cards}
    for attempt in attempts_on(machine) if order else ():
        for index in {order[i].index for i in attempt.held.get(machine.name, ()) if i < len(order)}:
            found[index].append(attempt.workload_id)
    return found


def _require_reason(reason: str) -> None:
    if not reason.strip():
        raise Refused("Give a reason: it goes in the machine's history.", "reason")


def change_lifecycle(actor: Actor, machine: Machine, lifecycle: str, reason: str) -> None:
    _require_reason(reason)
    if not set_lifecycle(actor, machine, lifecycle, reason.strip()):
        raise Conflict(f"The lifecycle of {machine} is already {machine.get_lifecycle_display().lower()}.")


@transaction.atomic
def command_bmc(
    actor: Actor, machine: Machine, action: str, argument: str = "", *, reason: str, force: bool = False
) -> BmcOperation:
    """Whoever confirms their own command has approved it."""
    actor.require_staff()
    _require_reason(reason)
    work = work_on(machine) if action in ENDS_WORK else []
    if work and not force:
        raise Conflict(
            f"{machine} has work, which this would kill: {', '.join(work)}. "
            "Put it in maintenance and let the work leave, or force the command.",
            "force",
        )
    reason = f"{reason.strip()} (forced, over {', '.join(work)})" if work else reason.strip()
    operation = request_operation(actor, machine, Action(action), argument, reason=reason)
    approve_request(actor, operation.request)
    return operation
