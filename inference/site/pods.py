"""Giving each replica on Kubernetes its Deployment and its Service, and following its pod."""

import logging
import random
import time
from contextlib import suppress
from functools import cached_property
from itertools import takewhile

from django.utils import timezone

from federation.credentials import connect_kubernetes
from federation.kubernetes import runtime
from federation.kubernetes.client import Kubernetes
from federation.kubernetes.errors import KubernetesError, Rejected, Stale
from federation.kubernetes.runtime import Pod, Sighting
from federation.kubernetes.runtime_manifests import PORT
from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from inference import queues
from inference.actions.pods import end_pod, show_pod
from inference.actions.replicas import State, end_replica, move
from inference.models import Replica
from inference.reading.pod_recipes import launch_of, name_of, namespace_of
from inference.reading.serving import EVICTED
from inference.runner import proof, status
from inference.site.proving import status_at
from inference.site.reaching import COMING, LIVE, check, let_drain, reach, record_greeting
from scheduling.models import Cause, Workload
from scheduling.reading.fleet import Fleet

log = logging.getLogger(__name__)

LOOK_SECONDS = 10
KEPT_LINES, KEPT_LETTERS = 200, 20_000
UNREACHED = (
    "Its container runs, but has not answered at its Service's address. The cluster may need a tunnel_host."
)
TAMPERED = "Its Deployment or its Service was changed or deleted in Kubernetes."
SILENT = "Kubernetes is not answering."
QUEUED, STARTING, RUNNING = Workload.State.QUEUED, Workload.State.STARTING, Workload.State.RUNNING


class _Look:
    def __init__(self, api: Kubernetes, slurm: Slurm, *, only_new: bool) -> None:
        self.api, self.slurm, self.only_new = api, slurm, only_new

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(timezone.now())

    def at(self, replica: Replica, seen: Sighting) -> None:
        own = next((pod for pod in seen.pods if pod.name == replica.pod), None)
        if not replica.workload.finished:
            if not replica.deployed_at:
                self._deploy(replica)
            elif replica.pod and (own is None or own.leaving):
                self._see_off(replica, seen, own)
            elif not seen.whole:
                # As a failed start, so that a controller that alters every Deployment causes no loop.
                end_pod(replica, Cause.CANCELLED if replica.ready_at else Cause.ERROR, TAMPERED)
            elif pod := own or next((pod for pod in seen.pods if not pod.leaving), None):
                self._follow(replica, pod, seen.address)
            else:
                self._await_pod(replica, seen)
        if replica.workload.finished:
            self._clear(replica, seen, own)

    def _deploy(self, replica: Replica) -> None:
        try:
            runtime.deploy(self.api, launch_of(replica, self.fleet))
        except Rejected as error:
            if error.status == 404:
                show_pod(replica, QUEUED, "Waiting for its project's namespace.")
            elif error.status == 403 and "quota" in str(error):
                show_pod(replica, QUEUED, status.tidy(f"Waiting for its project's quota. {error}"))
            elif isinstance(error, Stale) or error.status == 429:
                raise
            else:
                end_pod(replica, Cause.REJECTED, status.tidy(f"Kubernetes refused it: {error}"))
        else:
            move(replica, LIVE, deployed_at=timezone.now())

    def _await_pod(self, replica: Replica, seen: Sighting) -> None:
        show_pod(replica, QUEUED, status.tidy(f"Waiting for its pod to be made. {seen.refusal}"))
        if seen.refusal and not self.only_new:
            runtime.retry(self.api, namespace_of(replica.workload), name_of(replica.workload))

    def _follow(self, replica: Replica, pod: Pod, address: str) -> None:
        if not pod.node:
            show_pod(replica, QUEUED, status.tidy(f"Waiting for room on a lent node. {pod.waits_for}"))
            return
        move(replica, LIVE, pod=pod.name, node=pod.node)
        if ending := pod.ending:
            self._keep_output(replica, previous=ending.restarted)
            if ending.exit_code == 0:  # the runner does so only when it is told to stop, as at a shutdown
                end_pod(replica, Cause.PREEMPTED, EVICTED)
            elif ending.out_of_memory:
                end_pod(replica, Cause.OUT_OF_MEMORY, "It ran out of memory.", ending.exit_code)
            else:
                last = status.tidy(ending.message.strip().rpartition("\n")[2])
                end_pod(replica, Cause.ERROR, last or "Its container ended.", ending.exit_code)
        elif not pod.running:
            reason = status.tidy(f"Starting its container on {pod.node}. {pod.waits_for}")
            show_pod(replica, STARTING, reason)
            record_greeting(replica, "", status.STARTING, reason)
        else:
            show_pod(replica, RUNNING, "")
            if replica.state in COMING:
                self._greet(replica, address)
            elif replica.state == State.READY:
                check(self.slurm, replica)

    def _greet(self, replica: Replica, address: str) -> None:
        condition, said = reach(self.slurm, replica, address, PORT), None
        if replica.port and condition not in ("", proof.READY):
            said = status_at(replica.host, replica.port, replica.pk)
        reason = said.detail if said else "Starting." if replica.port else UNREACHED
        record_greeting(replica, condition, said.phase if said else status.STARTING, reason)

    def _see_off(self, replica: Replica, seen: Sighting, pod: Pod | None) -> None:
        """A replica never restarts, so its Deployment goes before it can start another pod."""
        let_drain(replica)
        if seen.names:
            self._keep_output(replica)
            runtime.remove(self.api, namespace_of(replica.workload), name_of(replica.workload))
        if pod is None or pod.finished:
            end_pod(replica, Cause.PREEMPTED, EVICTED)

    def _keep_output(self, replica: Replica, *, previous: bool = False) -> None:
        if replica.pod and not replica.last_output:
            with suppress(KubernetesError):  # its node may be down
                where = (namespace_of(replica.workload), replica.pod)
                data = runtime.log_of(self.api, *where, lines=KEPT_LINES, previous=previous)
                move(
                    replica, LIVE, last_output=data.decode(errors="replace").replace("\0", "")[-KEPT_LETTERS:]
                )

    def _clear(self, replica: Replica, seen: Sighting, own: Pod | None) -> None:
        if own:
            self._keep_output(replica)
        runtime.remove(self.api, namespace_of(replica.workload), name_of(replica.workload))
        # While there was a Deployment, a pod may have been made since the survey.
        may_run = seen.names or not all(pod.finished for pod in seen.pods)
        if not (replica.endpoint.stateful and may_run):
            end_replica(replica)

    def remove_strays(self, sightings: dict[runtime.Key, Sighting]) -> None:
        """What is left of replicas that ended while Kubernetes could not be reached."""
        for (namespace, _), seen in sightings.items():
            for name in seen.names:
                runtime.remove(self.api, namespace, name)


def _standing(replica: Replica) -> tuple[object, ...]:
    return replica.state, replica.reason, replica.unwell_at, replica.workload.reason


def _look(look: _Look, replicas: list[Replica]) -> None:
    sightings = runtime.survey(look.api)
    seen = {r: sightings.pop((namespace_of(r.workload), r.pk), Sighting()) for r in replicas}
    # As on Slurm: one that doesn't answer takes seconds, so new ones go first, and the rest by chance.
    order = sorted(replicas, key=lambda replica: (replica.state not in COMING, random.random()))
    until = time.monotonic() + LOOK_SECONDS
    for replica in takewhile(lambda _: time.monotonic() < until, order):
        before = _standing(replica)
        try:
            if replica.state in COMING or not look.only_new:
                look.at(replica, seen[replica])
        except (Rejected, SlurmError) as error:
            log.warning("The replica %s can't be seen to: %s", replica, error)
        if before != _standing(replica):
            queues.wake_autoscaler()
    if not look.only_new:
        look.remove_strays(sightings)


def look_at_pods(cluster: Cluster, slurm: Slurm, replicas: list[Replica], *, only_new: bool = False) -> None:
    """`replicas` are all of the cluster's on Kubernetes that have not ended."""
    if only_new and not any(replica.state in COMING for replica in replicas):
        return
    try:
        with connect_kubernetes(cluster) as api:
            if not api.read_only:
                _look(_Look(api, slurm, only_new=only_new), replicas)
    except KubernetesError as error:
        log.warning("The replicas in Kubernetes on %s can't be looked at: %s", cluster, error)
        until = time.monotonic() + LOOK_SECONDS
        # Pods outlive an API server, and so must their tunnels.
        for replica in takewhile(lambda _: time.monotonic() < until, replicas):
            if replica.state == State.READY and not only_new:
                check(slurm, replica)
            elif replica.state == State.PENDING:
                show_pod(replica, QUEUED, SILENT)
