"""Endpoints, their replicas and their traffic, as the snapshot that the autoscaler decides on."""

import math
from collections import defaultdict
from datetime import datetime

from django.db.models import Exists, F, OuterRef, Q
from redis import RedisError

from federation.models import Cluster
from inference import counters
from inference.autoscaler.snapshot import EndpointView, Memory, ReplicaView, Shortage, Snapshot, Stage
from inference.models import Endpoint, Replica
from inference.reading.berths import Berths, place_of
from inference.reading.recipes import recipe_of, warning_seconds
from inference.reading.room import Room
from inference.runner import status
from scheduling.models import Attempt, Cause
from scheduling.reading.fleet import Fleet
from scheduling.reading.house import house_project
from scheduling.reading.owners import Owners
from scheduling.waits import BEING_PREEMPTED
from tenants.models import Membership
from tenants.models.projects import SUBMITTING_ROLES
from tenants.tiers import Tier

COUNTED_SINCE = "scaler:counted-since"
RECOUNT_SECONDS = 10  # after Redis is wiped, the gateways have said by then what they are answering
UNWELL_SECONDS = 30
RESHAPE_SECONDS = 15
SLURM_WARNS_EARLY = 60
WARNED = "Slurm told it to stop."
EVICTED = "Its pod was told to stop, as when its node is taken back."
RETIRED = "It has been retired."


def seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0


def may_run(endpoint: Endpoint) -> bool:
    """Whether the person that a tenant's own endpoint runs as may still submit to its project."""
    roles = Membership.objects.filter(project=endpoint.project, user=endpoint.user, role__in=SUBMITTING_ROLES)
    return roles.filter(user__is_active=True).exists()


def _traffic(now: float) -> tuple[counters.Traffic, float]:
    try:
        traffic = counters.traffic()  # first: a wipe between the two then counts as one
        counters.redis().set(COUNTED_SINCE, now, nx=True)
        return traffic, float(counters.redis().get(COUNTED_SINCE) or now)
    except RedisError:
        return counters.Traffic(), math.inf


def live_replicas() -> list[Replica]:
    live = Replica.objects.filter(ended_at=None).select_related("workload__project", "endpoint")
    live = live.select_related("workload__cluster__overlay")
    return list(live.defer("workload__submission").order_by("created_at"))


def _stranded(endpoint_ids: list[int]) -> dict[int, str]:
    """Of these stateful services, those whose last replica is not known to have stopped."""
    doubtful = Attempt.objects.filter(
        workload__replica__endpoint__in=endpoint_ids,
        cause=Cause.CLUSTER_LOST,
        sent_at__isnull=False,
        cluster__given_up_at__isnull=False,
        ended_at__gte=F("cluster__given_up_at"),
    )
    at_the_gate = Q(workload__replica__gated=True, workload__replica__let_in_at=None)
    doubtful = doubtful.exclude(at_the_gate).exclude(cluster__membership=Cluster.Membership.REMOVED)
    return {
        pk: f"Its last replica may still be running on {name}, which is lost. "
        f"It starts again once {name} answers, or staff remove it."
        for pk, name in doubtful.values_list("workload__replica__endpoint", "cluster__name")
    }


class Serving:
    """The endpoints that may need something done. Read it outside any scope."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.traffic, self.counted_since = _traffic(now.timestamp())
        self.replicas: dict[int, list[Replica]] = defaultdict(list)
        for replica in live_replicas():
            self.replicas[replica.endpoint_id].append(replica)
        in_service = Q(retired_at=None, url="")
        unfinished = Exists(Replica.objects.filter(endpoint=OuterRef("pk"), ended_at=None))
        rows = Endpoint.unscoped.filter(
            in_service | Q(unfinished) | Q(wanted_replicas__gt=0) | Q(ready_replicas__gt=0)
        )
        self.endpoints = {
            endpoint.pk: endpoint
            for endpoint in rows.select_related("project__tenant", "user", "cluster")
            if not self._at_rest(endpoint)
        }
        if not self.endpoints:
            return
        self.fleet, self.house = Fleet(now), house_project()
        self.room, self.berths = Room(self.fleet), Berths(self.fleet)
        projects = {endpoint.project or self.house for endpoint in self.endpoints.values()}
        self._owners = Owners(self.fleet, [project for project in projects if project])
        attempts = Attempt.objects.filter(ended_at=None, workload__replica__isnull=False).defer("verdicts")
        self._attempts = {attempt.workload_id: attempt for attempt in attempts.select_related("cluster")}
        self._stranded = _stranded([pk for pk, endpoint in self.endpoints.items() if endpoint.stateful])
        self.closed = {pk: self._closed(endpoint) for pk, endpoint in self.endpoints.items()}

    def _at_rest(self, endpoint: Endpoint) -> bool:
        pressure = self.traffic.pressure.get(endpoint.pk, counters.Pressure())
        asked = pressure.waiting or pressure.last_used > seconds(endpoint.used_at) + 0.001
        held = endpoint.min_replicas or endpoint.wanted_replicas or self.replicas.get(endpoint.pk)
        return endpoint.state == Endpoint.State.UNLOADED and not (asked or held or endpoint.uninspected)

    def _closed(self, endpoint: Endpoint) -> str:
        if endpoint.retired_at or endpoint.url:
            return RETIRED if endpoint.retired_at else "It is served from a URL now."
        project = endpoint.project or self.house
        if project and (why := self._owners.standing(project.pk).barred_because):
            return why
        if endpoint.private and not may_run(endpoint):
            left = f"It runs as {endpoint.user}, who may no longer submit to the project."
            return f"{left} An admin of the project takes it over by saving its settings."
        return ""

    def halted(self, endpoint: Endpoint) -> str:
        """Why it keeps the replicas that it has, but gets no more."""
        why = self._owners.standing(endpoint.project_id).halted_because if endpoint.project_id else ""
        if endpoint.on_kubernetes and not (why or endpoint.uninspected):
            why = self.berths.why_none(endpoint)
        return why or self._stranded.get(endpoint.pk, "")

    def _cluster_of(self, replica: Replica, attempt: Attempt | None) -> Cluster | None:
        if replica.on_kubernetes:
            return self.fleet.clusters.get(self.fleet.names.get(replica.workload.cluster_id or 0, ""))
        return attempt.cluster if attempt else None

    def _gone(self, replica: Replica, attempt: Attempt | None) -> str:
        if attempt and (attempt.reason == BEING_PREEMPTED or attempt.evicted):
            return attempt.evicted or "It was preempted."
        if (cluster := self._cluster_of(replica, attempt)) and cluster.given_up_at:
            return f"{cluster} was lost."
        if cluster and replica.node and self.berths.is_taken_back(cluster, replica.node):
            return "The loan of its node is over."
        if replica.phase == status.DRAINING:
            return EVICTED if replica.on_kubernetes else WARNED
        if replica.state != Replica.State.DRAINING and replica.workload.cancelled_by:
            return f"It was cancelled by {replica.workload.cancelled_by}."
        return ""

    def _outgoing(self, endpoint: Endpoint, replica: Replica, attempt: Attempt | None, waiting: int) -> str:
        now, workload = self.now.timestamp(), replica.workload
        moving = replica.replaces_id or any(r.replaces_id == replica.pk for r in self.replicas[endpoint.pk])
        if moving or (endpoint.stateful and self.halted(endpoint)):
            return ""
        if replica.recipe != recipe_of(endpoint):
            return "Its settings have changed."
        if replica.on_kubernetes and not replica.node:
            waited = now - seconds(replica.created_at) >= RESHAPE_SECONDS
            return self.berths.why_elsewhere(endpoint, replica, waited=waited)
        if (
            replica.state == Replica.State.PENDING
            and not replica.on_kubernetes
            and endpoint.kind == Endpoint.Kind.MODEL
        ):
            if now - seconds(replica.created_at) < RESHAPE_SECONDS or workload.tier == Tier.GUARANTEED:
                return ""
            groups = self.room.groups(endpoint, workload.user, workload.counted_tier)
            roomy = {group.gpus for group in groups if group.has_room}
            stuck = roomy and workload.gpus not in roomy and self.room.shortage(workload)
            return "There is room for a group of another size." if stuck else ""
        cluster, limit = self._cluster_of(replica, attempt), 60 * (workload.minutes or 0)
        if cluster is None or (attempt and attempt.started_at is None):
            return ""
        # A stateful one would have to stop before its successor is known to have room.
        if cluster.on_its_way_out and not endpoint.stateful:
            return f"{cluster} is {cluster.membership}."
        if cluster.state == Cluster.State.LOST or (waiting and not cluster.online):
            return "" if endpoint.stateful else f"{cluster} is not answering."
        if replica.unwell_at and (waiting or now - seconds(replica.unwell_at) >= UNWELL_SECONDS):
            return "It has stopped answering."
        lead = endpoint.start_seconds + warning_seconds(workload.minutes or 0) + SLURM_WARNS_EARLY
        if attempt and replica.ready_at and now >= seconds(attempt.started_at) + limit - min(lead, limit / 2):
            return "It is near its time limit."
        return ""

    def _replica(self, endpoint: Endpoint, replica: Replica, waiting: int) -> ReplicaView:
        attempt, workload = self._attempts.get(replica.pk), replica.workload
        stage = Stage(replica.state)
        if stage == Stage.PENDING and workload.started_at:
            stage = Stage.STARTING
        if stage == Stage.STARTING and replica.gated and not replica.let_in_at:
            stage = Stage.PENDING  # its time to start has not begun
        since = {Stage.PENDING: replica.created_at, Stage.STARTING: replica.let_in_at or workload.started_at}
        since |= {Stage.READY: replica.ready_at, Stage.DRAINING: replica.drained_at}
        counted = self.now.timestamp() - self.counted_since >= RECOUNT_SECONDS
        gone, cluster = self._gone(replica, attempt), self._cluster_of(replica, attempt)
        if replica.on_kubernetes:
            place, node = place_of(str(cluster), workload.gpu_model), place_of(str(cluster), replica.node)
        elif attempt:
            place, node = f"{cluster}/{attempt.gpu_model}", f"{cluster}/{next(iter(attempt.held), '')}"
        else:
            place = node = ""
        # One that has ended is about to be settled, and until then keeps its place.
        standing = stage != Stage.DRAINING and not workload.finished
        return ReplicaView(
            id=replica.pk,
            stage=stage,
            since=seconds(since[stage] or self.now),
            tier=workload.counted_tier,
            in_flight=self.traffic.in_flight.get(replica.pk, 0 if counted or not replica.port else None),
            gone=gone,
            outgoing=self._outgoing(endpoint, replica, attempt, waiting) if standing else "",
            ending=bool(workload.cancelled_by or (gone and cluster and not cluster.given_up_at)),
            place=place,
            node=node,
            gpus=workload.gpus,
        )

    def _counted(self, endpoint: Endpoint, waiting: int) -> tuple[ReplicaView, ...]:
        """The two replicas of a move count as one: as the source, for as long as that serves."""
        replicas = self.replicas[endpoint.pk]
        views = [self._replica(endpoint, replica, waiting) for replica in replicas]
        serving = {view.id for view in views if view.stage == Stage.READY and not view.gone}
        return tuple(
            view
            for replica, view in zip(replicas, views, strict=True)
            if replica.replaces_id not in serving or view.stage == Stage.DRAINING
        )

    def _shortage(self, replicas: list[Replica]) -> Shortage | None:
        pending = [replica for replica in replicas if replica.state == Replica.State.PENDING]
        serving = any(replica.state in (Replica.State.STARTING, Replica.State.READY) for replica in replicas)
        if serving or not pending:
            return None
        return (self.berths if pending[0].on_kubernetes else self.room).shortage(pending[0].workload)

    def _endpoint(self, endpoint: Endpoint) -> EndpointView:
        pressure = self.traffic.pressure.get(endpoint.pk, counters.Pressure())
        project, replicas = endpoint.project or self.house, self.replicas[endpoint.pk]
        usual = self._owners.default_tier(project.pk) if project else Tier.FLEXIBLE
        return EndpointView(
            id=endpoint.pk,
            owner=project.pk if project else 0,
            minimum=endpoint.min_replicas,
            maximum=endpoint.max_replicas,
            # A pod has no tier of its own, and counts as the weakest.
            tier=Tier.RECLAIMABLE if endpoint.on_kubernetes else Tier(endpoint.tier or usual),
            concurrency=endpoint.concurrency,
            idle_seconds=endpoint.idle_seconds,
            start_seconds=endpoint.start_seconds,
            first_token_ms=endpoint.first_token_ms,
            stateful=endpoint.stateful,
            closed=self.closed[endpoint.pk],
            retry_at=math.inf if endpoint.uninspected else seconds(endpoint.retry_at),
            failing=bool(endpoint.failure),
            memory=memory_of(endpoint),
            waiting=pressure.waiting,
            longest_wait=pressure.longest_wait,
            first_byte_ms=pressure.first_byte_ms,
            last_used=pressure.last_used,
            replicas=self._counted(endpoint, pressure.waiting),
            shortage=self._shortage(replicas) if pressure.waiting else None,
        )

    def snapshot(self) -> Snapshot:
        views = tuple(map(self._endpoint, self.endpoints.values()))
        short = any(view.shortage for view in views)
        free = self.room.free(Tier.RECLAIMABLE) | self.berths.free if short else {}
        return Snapshot(endpoints=views, counted_since=self.counted_since, free=free)


def memory_of(endpoint: Endpoint) -> Memory:
    moments = {name: seconds(getattr(endpoint, name)) for name in ("scaled_at", "used_at", "needed_at")}
    return Memory(wanted=endpoint.wanted_replicas, **moments)
