"""Finding where a cluster's replicas listen, and keeping a way to each of them open."""

import logging
import random
import time
from contextlib import suppress
from datetime import timedelta
from itertools import takewhile

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from federation.credentials import connect
from federation.models import Cluster, Overlay
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from inference import queues
from inference.actions.replicas import State, end_replica
from inference.models import CachedWeights, Endpoint, Replica
from inference.runner import proof, status
from inference.site.folders import inspect_folders
from inference.site.pods import look_at_pods
from inference.site.proving import condition_at
from inference.site.reaching import COMING, UNREACHED, check, reach, record_greeting
from scheduling.models import Attempt
from scheduling.site.watching import watch_cluster
from tenants.locks import try_lock

log = logging.getLogger(__name__)

FIRST_PORT = 1024
EAGER = timedelta(seconds=15)  # a small model is ready within this, and is looked at between ticks
PAUSE_SECONDS = 0.25
LOOK_SECONDS = 10
NOTEBOOK_WAY = "notebook:"  # notebooks' tunnels share the connection, and their names begin with this


def status_of(slurm: Slurm, attempt: Attempt) -> status.Status | None:
    path = f"{attempt.directory}/{status.FILE}"
    return status.read(slurm.read_log(attempt.unix_user, path, 0, status.MOST_BYTES).data)


@transaction.atomic
def _record_cache(attempt: Attempt, entries: tuple[tuple[str, int], ...]) -> None:
    account = {"cluster_id": attempt.cluster_id, "user_id": attempt.workload.user_id}
    known = CachedWeights.objects.filter(**account)
    if dict(known.values_list("name", "size")) != dict(entries):
        known.delete()
        CachedWeights.objects.bulk_create(
            CachedWeights(name=name, size=size, **account) for name, size in dict(entries).items()
        )


def _greet(slurm: Slurm, replica: Replica, attempt: Attempt) -> None:
    """A tenant can write the status file, so the port is all that is taken from it on trust."""
    said, condition, reason = status_of(slurm, attempt), "", replica.reason
    if said and said.port >= FIRST_PORT:
        address = replica.node_address or slurm.node_address(attempt.nodes[0])
        condition = reach(slurm, replica, address, said.port)
        if condition and replica.port and replica.let_in_at and said.phase == status.WAITING:
            condition_at(replica.host, replica.port, replica.pk, proof.LET_IN)
        if condition == proof.READY and said.phase != status.READY:
            said = status_of(slurm, attempt) or said  # for what its cache holds now
        reason = said.detail if condition or said.phase in (status.FAILED, status.DRAINING) else UNREACHED
    if said and said.cache is not None and replica.endpoint.kind == Endpoint.Kind.MODEL:
        _record_cache(attempt, said.cache)
    record_greeting(replica, condition, said.phase if said else "", reason)


def _look_at(slurm: Slurm, replica: Replica, attempt: Attempt) -> None:
    if replica.workload.finished:
        said = None
        with suppress(SlurmError):
            said = status_of(slurm, attempt) if replica.state != State.DRAINING else None
        end_replica(replica, said.detail if said and said.phase == status.FAILED else "")
    elif replica.state in COMING and attempt.nodes:
        _greet(slurm, replica, attempt)
    elif replica.state == State.READY:
        check(slurm, replica)


def _on(cluster: Cluster) -> QuerySet[Replica]:
    return Replica.objects.filter(ended_at=None, workload__cluster=cluster)


def look(cluster: Cluster, *, only_new: bool = False) -> None:
    """One look at each of the cluster's running replicas."""
    slurm = connect(cluster)
    rows = _on(cluster).select_related("workload__project__tenant", "endpoint")
    replicas = rows.defer("workload__submission").in_bulk()
    started = Attempt.objects.filter(workload__in=replicas, cluster=cluster, started_at__isnull=False)
    attempts = list(started.exclude(directory="").defer("verdicts"))
    # One that doesn't answer takes seconds. So new ones go first, and the rest by chance while time lasts.
    attempts.sort(key=lambda attempt: (replicas[attempt.workload_id].state not in COMING, random.random()))
    until = time.monotonic() + LOOK_SECONDS
    for attempt in takewhile(lambda _: time.monotonic() < until, attempts):
        replica = replicas[attempt.workload_id]
        attempt.workload, before = replica.workload, (replica.state, replica.reason, replica.unwell_at)
        try:
            if replica.state in COMING or not only_new:
                _look_at(slurm, replica, attempt)
        except SlurmError as error:
            log.warning("The replica %s on %s can't be looked at: %s", replica, cluster, error)
        if before != (replica.state, replica.reason, replica.unwell_at):
            queues.wake_autoscaler()
    in_pods = [replica for replica in replicas.values() if replica.on_kubernetes]
    if in_pods or Overlay.objects.filter(cluster=cluster).exists():
        look_at_pods(cluster, slurm, in_pods, only_new=only_new)
    live = {name for name, replica in replicas.items() if replica.state != State.ENDED}
    slurm.close_ways(lambda name: name not in live and not name.startswith(NOTEBOOK_WAY))
    if not only_new:
        inspect_folders(cluster, slurm)


def attend(cluster: Cluster) -> None:
    """Someone is likely to be waiting for a new replica, so that isn't left until the next tick."""
    with try_lock(f"attend {cluster.name}") as held, suppress(SlurmError):  # the heartbeat reports those
        if not (held and cluster.online):
            return
        look(cluster)
        began = timezone.now()
        young = Q(created_at__gt=began - EAGER) | Q(workload__started_at__gt=began - EAGER)
        new = _on(cluster).filter(young | Q(let_in_at__gt=began - EAGER), state__in=COMING)
        while timezone.now() - began < EAGER / 3 and new.exists():
            time.sleep(PAUSE_SECONDS)
            if new.filter(workload__started_at=None, workload__slurm_job_id__isnull=False).exists():
                watch_cluster(cluster)
            look(cluster, only_new=True)
