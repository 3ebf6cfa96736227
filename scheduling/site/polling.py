"""Sweeping a cluster's BMCs.

Each poll has a thread, which never touches the database. A sweep starts the polls that are due and records
each as it ends, so a slow one delays no other. One that outlasts its sweep is recorded by the next.
"""

import logging
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from queue import Empty, SimpleQueue

from django.conf import settings
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from federation.actions.bmc_readings import forget_unpolled, record_failure, record_reading
from federation.bmcs import bmc_of, close_others
from federation.hardware.bmc import BmcError, Reading
from federation.models import Cluster, Machine
from federation.signals import machines_changed
from scheduling import queues
from tenants.locks import try_lock

log = logging.getLogger(__name__)

MOST_POLLS = 128
SWEEP_SECONDS = 20
TURN_SECONDS = 0.25
ANNOUNCE_SECONDS = 1
REST_SECONDS = 1  # between the polls that one BMC's events cause
UNPOLLED = Q(bmc_url="") | Q(lifecycle=Machine.Lifecycle.RETIRED)


@dataclass
class _Polls:
    running: set[int] = field(default_factory=set)
    ended: SimpleQueue[tuple[Machine, datetime, Reading | str]] = field(default_factory=SimpleQueue)
    stirred: dict[int, float] = field(default_factory=dict)  # when each may be polled
    began: dict[int, float] = field(default_factory=dict)


_polls: defaultdict[int, _Polls] = defaultdict(_Polls)


def _wake(cluster: str) -> None:
    queues.send(queues.SWEEP_BMCS, queues.site(cluster), (cluster,), 2 * settings.POLL_SECONDS)


def wake_bmc_sweeps() -> None:
    """Also where a machine has just lost its BMC, so that its session is closed."""
    machines = Machine.objects.filter(~UNPOLLED | Q(bmc_due_at__isnull=False))
    for cluster in Cluster.objects.filter(pk__in=machines.values("cluster")):
        _wake(cluster.name)


def poll_soon(machine: Machine) -> None:
    Machine.objects.filter(pk=machine.pk).update(bmc_due_at=None)
    queues.wake(queues.SWEEP_BMCS, queues.site(machine.cluster.name), machine.cluster.name)


def _stir(polls: _Polls, cluster: str, pk: int) -> None:
    if pk not in polls.stirred:
        polls.stirred[pk] = polls.began.get(pk, 0) + REST_SECONDS
        _wake(cluster)


def _poll(polls: _Polls, cluster: str, machine: Machine) -> None:
    began = timezone.now()
    outcome: Reading | str = "The site worker failed to read it. Its log says why."
    try:
        bmc = bmc_of(machine)
        outcome = bmc.read()
        bmc.listen(partial(_stir, polls, cluster, machine.pk))
    except BmcError as error:
        outcome = str(error)
    except Exception:
        log.exception("Polling the BMC of %s failed", machine)
    finally:
        polls.ended.put((machine, began, outcome))


def _start_due(cluster: Cluster, polls: _Polls, machines: QuerySet[Machine]) -> None:
    stirred = [pk for pk, at in polls.stirred.copy().items() if at <= time.monotonic()]
    if stirred:
        machines.filter(pk__in=stirred).update(bmc_due_at=None)
    for pk in stirred:
        del polls.stirred[pk]
    due = machines.filter(Q(bmc_due_at=None) | Q(bmc_due_at__lte=timezone.now())).exclude(
        pk__in=polls.running
    )
    # Those that answer go first, so that dead ones can't take every thread from them.
    in_turn = due.order_by("bmc_failures", F("bmc_due_at").asc(nulls_first=True), "pk")
    batch = list(in_turn.defer("sensors", "inventory", "gpus")[: MOST_POLLS - len(polls.running)])
    if batch:
        again = timezone.now() + timedelta(seconds=settings.BMC_SECONDS)
        machines.filter(pk__in=[machine.pk for machine in batch]).update(bmc_due_at=again)
    for machine in batch:
        polls.began[machine.pk] = time.monotonic()
        threading.Thread(target=_poll, args=(polls, cluster.name, machine), daemon=True).start()
        polls.running.add(machine.pk)


def _record_ended(polls: _Polls) -> bool:
    until, recorded = time.monotonic() + TURN_SECONDS, False
    with suppress(Empty):
        while polls.running and (left := until - time.monotonic()) > 0:
            machine, began, outcome = polls.ended.get(timeout=left)
            polls.running.discard(machine.pk)
            if isinstance(outcome, Reading):
                record_reading(machine, began, outcome)
            else:
                if outcome != machine.bmc_error:
                    log.warning("The BMC of %s can't be read: %s", machine, outcome)
                record_failure(machine, began, outcome)
            recorded = True
    return recorded


def sweep_bmcs(cluster: Cluster) -> None:
    with try_lock(f"the BMCs of {cluster.name}") as held:
        if not held:
            return
        polls, machines = _polls[cluster.pk], Machine.objects.filter(cluster=cluster)
        changed, polled = forget_unpolled(machines.filter(UNPOLLED)), machines.exclude(UNPOLLED)
        close_others(cluster, set(polled.values_list("pk", flat=True)))
        began = announced = time.monotonic()
        while time.monotonic() < began + SWEEP_SECONDS:
            _start_due(cluster, polls, polled)
            if not polls.running:
                if not polls.stirred:
                    break
                time.sleep(TURN_SECONDS)
            changed |= _record_ended(polls)
            if changed and time.monotonic() >= announced + ANNOUNCE_SECONDS:
                machines_changed.send(Machine, cluster=cluster)
                changed, announced = False, time.monotonic()
        if changed:
            machines_changed.send(Machine, cluster=cluster)
    if polls.running or polls.stirred:
        _wake(cluster.name)
