"""Applying requests to BMCs: many machines at once, and each machine's in order.

An operation advances in short turns, and all that a turn needs is in its row. So a worker that takes over
from a dead one follows the same path as one that never died. A power cycle is "off, seen to be off, on":
unlike a BMC's own cycle, how far that has come can always be read from the machine.
"""

import logging
import time
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import DatabaseError, InterfaceError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from federation.actions.operations import checked_argument, describe
from federation.bmcs import bmc_of
from federation.hardware.bmc import Bmc, BmcError, Declined, Switch, Unsure
from federation.hardware.records import Health, Power
from federation.models import BmcOperation, Cluster, Machine, MachineEvent, Node
from federation.signals import machines_changed
from federation.slurm.records import NodeState
from scheduling.actions.incidents import has_work
from scheduling.models import Incident
from scheduling.site.polling import poll_soon
from tenants.actions.requests import due_requests, finish_request, postpone_requests
from tenants.errors import Refused
from tenants.locks import try_lock
from tenants.models import ChangeRequest

log = logging.getLogger(__name__)

Action, State = BmcOperation.Action, ChangeRequest.State
# What it yields is run in a thread, and the result sent back. Only the turn itself uses the database.
Turn = Generator[Callable[[], object], Any, None]

MOST_AT_ONCE = 128
MOST_TRIES = 4
LINGER_SECONDS = 20
LOOK_SECONDS = 0.25
FOLLOW_AFTER = timedelta(seconds=1)
ON_AGAIN_AFTER = timedelta(seconds=30)
TO_SWITCH = timedelta(minutes=2)
TO_SHUT_DOWN = timedelta(minutes=10)
SWITCHES = {
    Action.ON: Switch.ON,
    Action.OFF: Switch.OFF,
    Action.SHUT_DOWN: Switch.SHUT_DOWN,
    Action.RESET: Switch.RESET,
    Action.CYCLE: Switch.OFF,
}
IN_DOUBT = "The BMC may or may not have got the command, so it was not sent again."


def _note(operation: BmcOperation, **columns: object) -> None:
    BmcOperation.objects.filter(pk=operation.pk).update(**columns)
    for name, value in columns.items():
        setattr(operation, name, value)


@transaction.atomic
def _finish(operation: BmcOperation, result: str, *, failed: bool = False) -> None:
    request, machine = operation.request, operation.machine
    finish_request(request, result, failed=failed)
    MachineEvent.objects.create(
        machine=machine,
        kind=MachineEvent.Kind.OPERATION,
        severity=(Health.WARNING if failed else Health.OK).value,
        text=f"{operation.get_action_display()} {operation.argument}".strip()
        + f"{' failed' * failed}. {result}",
        actor=request.requester,
    )
    poll_soon(machine)
    machines_changed.send(Machine, cluster=machine.cluster)


def _look_again(operation: BmcOperation, why: str) -> None:
    """It stays `applying`, so that it can't be withdrawn halfway."""
    now = timezone.now()
    pause = max(FOLLOW_AFTER, (now - (operation.sent_at or now)) / 10)
    ChangeRequest.objects.filter(pk=operation.request_id).update(result=why, not_before=now + pause)


def _setting(bmc: Bmc, action: str, argument: str) -> Callable[[], None]:
    match action:
        case Action.CAP:
            return partial(bmc.cap, int(argument) if argument else None)
        case Action.BOOT:
            return partial(bmc.boot_from, argument)
        case Action.INSERT:
            return partial(bmc.insert, argument)
    return bmc.eject


def _set(operation: BmcOperation, bmc: Bmc) -> Turn:
    """These can be sent twice without harm."""
    _note(operation, sent_at=timezone.now())
    yield _setting(bmc, operation.action, operation.argument)
    _finish(operation, "Done.")


def _switch(operation: BmcOperation, bmc: Bmc) -> Turn:
    power, how = (yield bmc.power), SWITCHES[Action(operation.action)]
    if power == Power.OFF and operation.action in (Action.RESET, Action.CYCLE):
        how = Switch.ON
    awaited = Power.ON if how in (Switch.ON, Switch.RESET) else Power.OFF
    if power == awaited and how != Switch.RESET:
        _finish(operation, f"It was already {power}.")
        return
    now = timezone.now()
    if not BmcOperation.objects.filter(pk=operation.pk, awaited="").update(sent_at=now, awaited=awaited):
        return  # this worker lost its lock, and another has sent it
    operation.sent_at, operation.awaited = now, awaited
    try:
        yield partial(bmc.switch, how)
    except Unsure as error:
        _look_again(operation, str(error))
    except BmcError:
        _note(operation, sent_at=None, awaited="")
        raise
    else:
        _note(operation, taken_at=timezone.now())
        _look_again(operation, f"Waiting for it to be {awaited}.")
        poll_soon(operation.machine)


def _forced_off_later(operation: BmcOperation) -> bool:
    later = operation.machine.operations.filter(pk__gt=operation.pk, request__state=State.APPROVED)
    return later.filter(action__in=[Action.OFF, Action.CYCLE, Action.RESET]).exists()


def _follow(operation: BmcOperation) -> Turn:
    """After the switch was thrown. Only "on" is ever sent from here, which can't restart anything."""
    assert operation.sent_at
    shutting_down = operation.action == Action.SHUT_DOWN
    last = max(filter(None, [operation.sent_at, operation.taken_at]))
    overdue = timezone.now() > last + (TO_SHUT_DOWN if shutting_down else TO_SWITCH)
    try:
        bmc = bmc_of(operation.machine)
        power = yield bmc.power
        halfway = operation.action == Action.CYCLE and operation.awaited == Power.OFF
        unheard = (
            operation.awaited == Power.ON and not operation.taken_at and operation.action != Action.RESET
        )
        if power == Power.OFF and (halfway or (unheard and timezone.now() > last + ON_AGAIN_AFTER)):
            if halfway:
                _note(operation, awaited=Power.ON, sent_at=timezone.now(), taken_at=None)
                overdue = False
            yield partial(bmc.switch, Switch.ON)
            _note(operation, taken_at=timezone.now())
            _look_again(operation, "Waiting for it to be on.")
            return
        why = f"Its power is {power}, and should be {operation.awaited}."
    except BmcError as error:
        power, why = Power.UNKNOWN, str(error)
    if power == operation.awaited and operation.action == Action.RESET and not operation.taken_at:
        _finish(operation, f"{IN_DOUBT} It is on.", failed=True)
    elif power == operation.awaited:
        _finish(operation, f"It is {power}.")
    elif overdue:
        _finish(operation, why if operation.taken_at else f"{why} {IN_DOUBT}", failed=True)
    elif shutting_down and _forced_off_later(operation):
        _finish(operation, "A later command took over before it had shut down.", failed=True)
    else:
        _look_again(operation, why)


def _may_have_work(machine: Machine) -> bool:
    up = Node.objects.filter(cluster=machine.cluster_id, name=machine.name, state=NodeState.UP)
    return up.exists() or has_work(machine)


def _check(cluster: Cluster, operation: BmcOperation) -> None:
    machine, request = operation.machine, operation.request
    approved = (request.subject, request.changes)
    asked = (str(machine.pk), [describe(machine, Action(operation.action), operation.argument)])
    if machine.cluster_id != cluster.pk or approved != asked:
        raise Declined("This is not what was approved. Ask again.")
    try:
        checked_argument(machine, Action(operation.action), operation.argument)
    except Refused as error:
        raise Declined(str(error)) from None
    if Incident.objects.filter(operation=operation).exists() and _may_have_work(machine):
        raise BmcError("Its node is no longer drained and empty.")  # the playbook then withdraws it


def _turn(cluster: Cluster, operation: BmcOperation) -> Turn:
    request = operation.request
    try:
        if operation.awaited:
            yield from _follow(operation)
        else:
            _check(cluster, operation)
            yield from (_switch if operation.action in SWITCHES else _set)(
                operation, bmc_of(operation.machine)
            )
    except BmcError as error:
        if isinstance(error, Declined) or request.tries + 1 >= MOST_TRIES:
            _finish(operation, str(error), failed=True)
        else:
            postpone_requests([request], str(error))


def _in_hand(cluster: Cluster) -> QuerySet[ChangeRequest]:
    return ChangeRequest.objects.filter(
        cluster=cluster.name, kind=ChangeRequest.Kind.BMC, state__in=[State.APPROVED, State.APPLYING]
    )


def _due(cluster: Cluster) -> QuerySet[ChangeRequest]:
    return due_requests(cluster.name, [ChangeRequest.Kind.BMC])


def _next_in_line(cluster: Cluster, busy: set[int]) -> list[BmcOperation]:
    """Each machine's first, if that is due. One that is halfway goes before any other."""
    waiting = BmcOperation.objects.filter(request__in=_in_hand(cluster)).exclude(machine__in=busy)
    firsts = waiting.order_by("machine_id", "-awaited", "id").distinct("machine_id").values("pk")
    due = BmcOperation.objects.filter(pk__in=firsts, request__in=_due(cluster)).order_by("id")
    return list(due.select_related("request", "machine__cluster")[: MOST_AT_ONCE - len(busy)])


def _claim(cluster: Cluster, operation: BmcOperation) -> bool:
    """False if it has been withdrawn meanwhile."""
    tries = operation.request.tries + (not operation.awaited)
    return bool(_due(cluster).filter(pk=operation.request_id).update(state=State.APPLYING, tries=tries))


def _work(cluster: Cluster, threads: ThreadPoolExecutor) -> None:
    running: dict[Future[object], tuple[BmcOperation, Turn]] = {}

    def advance(operation: BmcOperation, turn: Turn, done: Future[object] | None) -> None:
        try:
            error = done.exception() if done else None
            call = turn.throw(error) if error else turn.send(done.result() if done else None)
            running[threads.submit(call)] = operation, turn
        except StopIteration:
            pass
        except (DatabaseError, InterfaceError):
            raise  # the next worker finds the rows as they were
        except Exception:
            log.exception("%s failed", operation)
            _finish(operation, "The site worker failed. Its log says why.", failed=True)

    leave_at = time.monotonic() + LINGER_SECONDS
    while True:
        if running or time.monotonic() < leave_at:
            for operation in _next_in_line(cluster, {other.machine_id for other, _ in running.values()}):
                if _claim(cluster, operation):
                    advance(operation, _turn(cluster, operation), None)
        if running:
            for done in wait(running, LOOK_SECONDS, FIRST_COMPLETED).done:
                advance(*running.pop(done), done)
        elif time.monotonic() < leave_at and (
            _next_in_line(cluster, set()) or _in_hand(cluster).filter(state=State.APPLYING).exists()
        ):
            time.sleep(LOOK_SECONDS)
        else:
            return


def command_bmcs(cluster: Cluster) -> None:
    """Whether or not Slurm answers. The tick comes back for whatever is left."""
    with try_lock(f"commands to the BMCs of {cluster.name}") as held:
        if held:
            for request in _due(cluster).exclude(pk__in=BmcOperation.objects.values("request")):
                finish_request(request, "Its machine has been deleted.", failed=True)
            with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
                _work(cluster, threads)
