"""The one place where replicas change state. Callers are workers, outside any scope."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from inference import queues
from inference.actions.house import lodge
from inference.actions.keys import key_for_workload
from inference.actions.settling import announce
from inference.autoscaler.deciding import LONGEST_RETRY_SECONDS, back_off
from inference.models import Endpoint, Key, Replica
from inference.reading.fitting import misfit
from inference.reading.recipes import ServiceJob, model_request, recipe_of, service_request
from inference.reading.room import Room
from inference.runner import status
from scheduling.actions.placing import lock_placement
from scheduling.actions.stopping import cancel_workload
from scheduling.actions.submitting import Order, submit_workloads
from scheduling.models import Cause, Move, Workload
from scheduling.moves.machine import Phase
from tenants.access import Actor
from tenants.errors import Conflict, Refused, Unavailable
from tenants.tiers import Tier

AUTOSCALER = Actor(rule="the autoscaler")
PROVEN = timedelta(seconds=60)  # a replica that dies after serving this long doesn't count as a failed start
OWN_FAULT = ("", Cause.ERROR, Cause.OUT_OF_MEMORY, Cause.REJECTED)
State = Replica.State
UNDRAINED = (State.PENDING, State.STARTING, State.READY)


def _last_moved_to(endpoint: Endpoint) -> tuple[str, ...]:
    moves = Move.objects.filter(workload__replica__endpoint=endpoint, phase=Phase.DONE)
    return tuple(moves.order_by("-id").values_list("to__name", flat=True)[:1])


def orders_for(
    endpoint: Endpoint, tier: Tier, room: Room, *, avoid: Sequence[str] = (), gated: bool = False
) -> tuple[Actor, list[Order]]:
    """Whom its replica runs as, and the ways to ask for it, the best first. `avoid` names nodes."""
    project, user = lodge(endpoint)
    if endpoint.kind == Endpoint.Kind.SERVICE:
        minutes = room.fleet.times[tier].default_minutes
        requests = [service_request(endpoint, tier.value, minutes, avoid=avoid, gated=gated)]
    else:
        requests = [
            model_request(endpoint, room.fleet, tier.value, group.gpus, group.pools, group.warm, avoid)
            for group in room.groups(endpoint, user, tier)
        ]
    if moved_to := _last_moved_to(endpoint):  # or the next replica could undo that move
        requests = [(asked, replace(kept, warm=moved_to)) for asked, kept in requests]
    return Actor(user, project.tenant), [Order(project, asked, kept=kept) for asked, kept in requests]


def enrol(workload: Workload, endpoint: Endpoint, reason: str, **details: object) -> Replica:
    """Make a new workload a replica of the endpoint, with its present settings."""
    if endpoint.kind == Endpoint.Kind.SERVICE:
        key_for_workload(workload, Key.Purpose.SERVICE, ServiceJob(**endpoint.job).only_models)
    if workload.cluster:
        queues.wake_site(workload.cluster.name)
    started_with = {"concurrency": endpoint.concurrency, "recipe": recipe_of(endpoint)}
    started_with["runtime"] = endpoint.runtime
    return Replica.objects.create(
        workload=workload, endpoint=endpoint, reason=reason, **started_with, **details
    )


@transaction.atomic
def start_replica(endpoint: Endpoint, tier: Tier, reason: str, room: Room) -> Replica:
    """In the best size of group that the project's limits allow. Raises Refused if there is none."""
    owner, orders = orders_for(endpoint, tier, room)
    if endpoint.stateful:
        lock_placement()  # which a move holds while it makes a successor
        if Replica.objects.filter(endpoint=endpoint, ended_at=None).exists():
            raise Unavailable(f"{endpoint} is stateful, and still has a replica.")
    refusals = []
    for order in orders:
        try:
            (workload,) = submit_workloads(owner, [order])
            break
        except Refused as error:
            refusals.append(error)
    else:
        raise refusals[0] if refusals else Refused(misfit(endpoint, room.fleet) or "No cluster has GPUs yet.")
    return enrol(workload, endpoint, reason)


def move(replica: Replica, among: tuple[State, ...], **values: object) -> bool:
    """The autoscaler and a site worker both write, so each writes only over the states that it expects."""
    changed = {name: value for name, value in values.items() if getattr(replica, name) != value}
    if not changed or not Replica.objects.filter(pk=replica.pk, state__in=among).update(**changed):
        return False
    for name, value in changed.items():
        setattr(replica, name, value)
    if changed.keys() & {"state", "host", "port"}:
        announce([replica.endpoint])
    return True


def drain_replica(replica: Replica, reason: str) -> bool:
    return move(replica, UNDRAINED, state=State.DRAINING, drained_at=timezone.now(), reason=reason)


@transaction.atomic
def stop_replica(replica: Replica, reason: str) -> None:
    """It is draining until its workload has ended."""
    with suppress(Conflict):
        cancel_workload(AUTOSCALER, replica.workload)
    drain_replica(replica, reason)
    if replica.on_kubernetes and replica.workload.cluster:
        queues.wake_site(replica.workload.cluster.name)


@transaction.atomic
def count_failure(endpoint: Endpoint, why: str, *, had_served: bool = False) -> None:
    """Failures are in a row if each comes of the retry after the last. The first crash costs no wait."""
    now, row = timezone.now(), Endpoint.unscoped.filter(pk=endpoint.pk)
    failures, retry_at = row.select_for_update(no_key=True).values_list("failures", "retry_at").get()
    window = timedelta(seconds=endpoint.start_seconds + LONGEST_RETRY_SECONDS)
    failures = failures + 1 if retry_at and now - retry_at < window else 1
    wait = 0 if had_served and failures == 1 else back_off(failures)
    row.update(failures=failures, failure=why, retry_at=now + timedelta(seconds=wait))


def _only_a_move_fails(replica: Replica) -> bool:
    return Replica.objects.filter(pk=replica.replaces_id, state=State.READY).exists()


@transaction.atomic
def give_up(replica: Replica, reason: str) -> None:
    reason = f"{reason} It had got this far: {replica.reason.rstrip('.')}." if replica.phase else reason
    stop_replica(replica, reason)
    count_failure(replica.endpoint, reason)


@transaction.atomic
def end_replica(replica: Replica, detail: str = "") -> None:
    """Its workload has ended. `detail` is its runner's own account of why."""
    workload, now = replica.workload, timezone.now()
    detail = detail or (replica.reason if replica.phase == status.FAILED else "")
    reason = detail or workload.reason or "It exited by itself."
    move(replica, (State.DRAINING,), state=State.ENDED, ended_at=now)
    if move(replica, UNDRAINED, state=State.ENDED, ended_at=now, reason=reason):
        young = replica.ready_at is None or now - replica.ready_at < PROVEN
        current = replica.recipe == recipe_of(replica.endpoint)
        if workload.cause in OWN_FAULT and young and current and not _only_a_move_fails(replica):
            count_failure(replica.endpoint, reason, had_served=replica.ready_at is not None)
    if workload.cluster and replica.port:
        queues.wake_site(workload.cluster.name)  # to close its tunnel
