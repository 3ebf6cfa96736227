"""Carrying out what the autoscaler decides. Call these outside any scope."""

import logging
import time
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from inference.actions import pods, replicas
from inference.actions.moving import tend_moves
from inference.actions.settling import announce
from inference.actions.showing import show
from inference.autoscaler.deciding import decide
from inference.autoscaler.snapshot import Decision, Memory, Step
from inference.models import Endpoint, Replica
from inference.reading.serving import Serving, live_replicas, memory_of
from scheduling.models import Cause
from tenants.errors import Refused, Unavailable
from tenants.locks import try_lock

log = logging.getLogger(__name__)

LAST_LOOK = timedelta(seconds=15)
LOCK_TRIES, LOCK_PAUSE = 40, 0.05
STEPS = {Step.DRAIN: replicas.drain_replica, Step.STOP: replicas.stop_replica, Step.GIVE_UP: replicas.give_up}


def _awaits_last_look(replica: Replica, now: datetime) -> bool:
    """Only its cluster's site worker can read why a runner failed, and that worker then ends the replica."""
    workload = replica.workload
    assert workload.ended_at is not None
    if replica.on_kubernetes:
        # A stateful service's next replica must not start while this one's pod may still be running.
        patient = replica.endpoint.stateful or now - workload.ended_at <= LAST_LOOK
        return patient and not pods.overlay_is_gone(replica)
    if replica.state == Replica.State.DRAINING or replica.ready_at or now - workload.ended_at > LAST_LOOK:
        return False
    ran = workload.attempts.exclude(directory="").exclude(started_at=None)
    return workload.cause in replicas.OWN_FAULT and ran.exists()


def _remember(endpoint: Endpoint, memory: Memory) -> None:
    if memory != memory_of(endpoint):
        moments = {name: getattr(memory, name) for name in ("scaled_at", "used_at", "needed_at")}
        columns = {name: datetime.fromtimestamp(at, UTC) if at else None for name, at in moments.items()}
        Endpoint.unscoped.filter(pk=endpoint.pk).update(wanted_replicas=memory.wanted, **columns)


def _carry_out(decision: Decision, serving: Serving) -> None:
    endpoint = serving.endpoints[decision.endpoint]
    if decision.step == Step.START and endpoint.on_kubernetes:
        pods.start_pod(endpoint, decision.reason, serving.berths)
    elif decision.step == Step.START:
        replicas.start_replica(endpoint, decision.tier, decision.reason, serving.room)
    else:
        replica = next(each for each in serving.replicas[endpoint.pk] if each.pk == decision.replica)
        STEPS[decision.step](replica, decision.reason)


def _scale() -> None:
    for replica in live_replicas():
        if replica.on_kubernetes and pods.overlay_is_gone(replica):
            pods.end_pod(replica, Cause.CLUSTER_REMOVED, "Its cluster's Kubernetes was removed.")
        if replica.workload.finished and not _awaits_last_look(replica, timezone.now()):
            replicas.end_replica(replica)
    tend_moves()
    serving = Serving(timezone.now())
    if not serving.endpoints:
        return
    outcome = decide(serving.snapshot(), serving.now.timestamp())
    for pk, memory in outcome.memories.items():
        _remember(serving.endpoints[pk], memory)
    troubled = set()
    for decision in outcome.decisions:
        if decision.step == Step.START and (
            decision.endpoint in troubled or serving.halted(serving.endpoints[decision.endpoint])
        ):
            continue
        try:
            _carry_out(decision, serving)
            continue
        except Unavailable as error:
            log.warning("The autoscaler will try again: %s", error)
        except Refused as error:
            replicas.count_failure(serving.endpoints[decision.endpoint], str(error))
        except Exception:  # one endpoint's trouble must not stop every tenant's
            log.exception("The autoscaler could not carry out %s", decision)
        troubled.add(decision.endpoint)

    live, now = live_replicas(), timezone.now()
    changed = []
    for endpoint in Endpoint.unscoped.filter(pk__in=serving.endpoints):
        its = [replica for replica in live if replica.endpoint_id == endpoint.pk]
        starved = serving.halted(endpoint) if endpoint.wanted_replicas and not its else ""
        if show(endpoint, its, serving.closed[endpoint.pk] or starved, now):
            changed.append(endpoint)
    if changed:
        announce(changed)


def scale() -> None:
    """One pass. A pass that is under way may have missed what this one was woken for, so it is waited for."""
    for _ in range(LOCK_TRIES):
        with try_lock("the autoscaler") as held:
            if held:
                _scale()
                return
        time.sleep(LOCK_PAUSE)
