"""Metrics from PostgreSQL and Redis. Each query is a sum over open rows, whatever the number of tenants."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import product
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import (
    Case,
    Count,
    Exists,
    F,
    Func,
    IntegerField,
    Max,
    Min,
    OuterRef,
    Q,
    QuerySet,
    Sum,
    Value,
    When,
)

from billing.models.exports import ExportSchedule
from billing.models.history import LedgerCheck, LedgerDifference
from federation.models import Cluster, Machine, Node, NodeHold
from federation.slurm.records import NodeState
from inference.counters import redis, traffic
from inference.gateway import names
from inference.gateway.records import Outcome
from inference.models import Call, Endpoint, Spending
from portal.operations import roster, tally
from portal.operations.families import Sample, sample
from scheduling import queues
from scheduling.actions.incidents import real_incidents
from scheduling.models import MeterMark, Shortfall, Workload
from scheduling.models.power import Emergency
from tenants.models import AuditEntry, ChangeRequest, Letter, Provider, Webhook

Clusters = Mapping[int, str]
Collector = Callable[[Clusters, datetime], Iterator[Sample]]

ASLEEP = "asleep"  # Slurm has such a node as drained or down, but nothing is wrong with it
RECENT = timedelta(minutes=5)
RETRYING_TRIES = 3
POSTGRES = """
    SELECT (SELECT count(*) FROM pg_stat_replication),
        (SELECT sum(numbackends) FROM pg_stat_database)::float / current_setting('max_connections')::int,
        pg_database_size(current_database())
"""


def _age(now: datetime, then: datetime | None) -> float:
    return max(0.0, (now - then).total_seconds()) if then else 0.0


def _by(field: str, rows: QuerySet[Any], measure: Any = None) -> Counter[Any]:
    sums = rows.order_by().values_list(field).annotate(measured=measure or Count("pk"))
    return Counter({key: value or 0 for key, value in sums})


def _by_cluster(name: str, clusters: Clusters, values: Mapping[int, float]) -> Iterator[Sample]:
    return (sample(name, values.get(pk, 0), cluster) for pk, cluster in clusters.items())


def postgres(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    with connection.cursor() as cursor:
        cursor.execute(POSTGRES)
        standbys, connections, size = cursor.fetchone()
    yield sample("standbys", standbys, "postgres")
    yield sample("postgres_connections_ratio", connections)
    yield sample("postgres_size_bytes", size)
    if last := AuditEntry.objects.filter(action="backup.create").aggregate(at=Max("at"))["at"]:
        yield sample("backup_age_seconds", _age(now, last))


def fleet(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    for name, state, seen in Cluster.objects.values_list("name", "state", "last_seen_at"):
        yield from (sample("cluster_state", state == each, name, each) for each in Cluster.State.values)
        if seen:
            yield sample("cluster_silence_seconds", _age(now, seen), name)
    nodes: Counter[tuple[int, str]] = Counter()
    gpus: Counter[tuple[int, str, str]] = Counter()
    in_use = Sum(Func(F("busy"), function="jsonb_array_length", output_field=IntegerField()))
    sleeps = NodeHold.objects.filter(
        holder=NodeHold.SLEEP, machine__cluster=OuterRef("cluster"), machine__name=OuterRef("name")
    )
    rows = Node.objects.filter(cluster__in=clusters).order_by()
    shown = Case(When(Exists(sleeps), then=Value(ASLEEP)), default=F("state"))
    pools = rows.annotate(shown=shown).values_list("cluster", "gpu_model", "shown")
    for pk, model, state, count, total, busy in pools.annotate(Count("pk"), Sum("gpus"), in_use=in_use):
        nodes[pk, state] += count
        if total:
            free = max(0, total - busy)
            gpus[pk, model, "busy"] += busy
            gpus[pk, model, "idle"] += free * (state in (NodeState.UP, ASLEEP))
            gpus[pk, model, "out"] += free * (state not in (NodeState.UP, ASLEEP))
    for pk, state in product(clusters, (*NodeState, ASLEEP)):
        yield sample("nodes", nodes[pk, state], clusters[pk], state)
    yield from (sample("gpus", n, clusters[pk], model, state) for (pk, model, state), n in gpus.items())
    uncovered = _by("cluster", Shortfall.objects.all(), Sum(F("promised") - F("working")))
    yield from _by_cluster("uncovered_gpus", clusters, uncovered)


def hardware(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    machines = Machine.objects.exclude(lifecycle=Machine.Lifecycle.RETIRED).exclude(bmc_url="")
    yield from _by_cluster("silent_bmcs", clusters, _by("cluster", machines.filter(bmc_failures__gt=0)))
    yield from _by_cluster("power_watts", clusters, _by("cluster", machines, Sum("watts")))
    incidents = real_incidents().filter(ended_at=None)
    yield from _by_cluster("open_incidents", clusters, _by("machine__cluster", incidents))
    yield sample("power_emergencies", Emergency.objects.filter(cleared_at=None).count())


def work(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    states = _by("state", Workload.objects.filter(ended_at=None))
    yield from (
        sample("workloads", states[s], s) for s in Workload.State.values if s not in Workload.FINISHED
    )
    pending = Q(state=ChangeRequest.State.PENDING)
    due = ~pending & Q(not_before__lte=now)
    kinds = {"pending": pending, "retrying": ~pending & Q(tries__gte=RETRYING_TRIES), "due": due}
    rows = ChangeRequest.objects.filter(state__in=ChangeRequest.OPEN).order_by().values("cluster")
    counts = {kind: Count("pk", filter=condition) for kind, condition in kinds.items()}
    found: dict[str, Any] = {
        row["cluster"]: row for row in rows.annotate(**counts, since=Min("not_before", filter=due))
    }
    for name in clusters.values():
        row = found.get(name, {})
        yield from (sample("change_requests", row.get(kind, 0), name, kind) for kind in kinds)
        yield sample("change_request_delay_seconds", _age(now, row.get("since")), name)


def serving(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    states = _by("state", Endpoint.objects.filter(private=False, retired_at=None))
    yield from (sample("models", states[state], state) for state in Endpoint.State.values)
    calls = _by("outcome", Call.objects.filter(~Q(outcome="answered"), started_at__gte=now - RECENT))
    yield from (sample("recent_unanswered_calls", calls[o], o) for o in Outcome if o is not Outcome.ANSWERED)
    hour = now.replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
    sums = Spending.objects.filter(hour=hour).aggregate(
        input=Sum("input_tokens"), output=Sum("output_tokens")
    )
    yield from (sample("last_hour_tokens", tokens or 0, direction) for direction, tokens in sums.items())


def money(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    for pk, until in MeterMark.objects.filter(cluster__in=clusters).values_list("cluster", "read_until"):
        yield sample("metering_lag_seconds", max(0, _age(now, until) - settings.METER_SECONDS), clusters[pk])
    standing = LedgerDifference.objects.filter(state=LedgerDifference.State.STANDING)
    yield from _by_cluster("ledger_differences", clusters, _by("cluster", standing))
    finished = LedgerCheck.objects.filter(finished_at__isnull=False).order_by("cluster_id", "-finished_at")
    last = finished.distinct("cluster_id").values_list("cluster_id", "state")
    failed = {pk: state == LedgerCheck.State.FAILED for pk, state in last}
    yield from _by_cluster("ledger_check_failed", clusters, failed)
    yield sample("failing_exports", ExportSchedule.objects.filter(paused=False).exclude(error="").count())


def messages(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    yield sample("failing_providers", Provider.objects.filter(enabled=True).exclude(problem="").count())
    yield sample("failing_webhooks", Webhook.objects.filter(enabled=True).exclude(failing_since=None).count())
    yield sample("unsent_mail_age_seconds", _age(now, Letter.objects.aggregate(at=Min("created_at"))["at"]))


def redis_server(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    info = redis().info()
    yield sample("standbys", info.get("connected_slaves", 0), "redis")
    yield sample("redis_memory_bytes", info["used_memory"])
    if limit := info.get("maxmemory") or info.get("total_system_memory"):
        yield sample("redis_memory_limit_bytes", limit)


def processes(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    running = Counter((process.role, process.cluster) for process in roster.running())
    yield from (sample("processes", running[role, ""], role) for role in roster.ROLES)
    yield from (sample("site_workers", running[roster.SITE, name], name) for name in clusters.values())
    yield sample("ticking", roster.ticking())
    for queue in (queues.CONTROL, *map(queues.site, clusters.values())):
        yield sample("queue_messages", redis().llen(queue), queue)
    yield from tally.totals()


def unbooked_seconds() -> float:
    oldest = redis().xrange(names.USAGE, count=1)
    return max(0, redis().time()[0] - int(oldest[0][0].partition("-")[0]) / 1000) if oldest else 0


def gateways(clusters: Clusters, now: datetime) -> Iterator[Sample]:
    seen = traffic()
    yield sample("gateway_in_flight", sum(seen.in_flight.values()))
    yield sample("gateway_waiting", sum(one.waiting for one in seen.pressure.values()))
    longest = max((one.longest_wait for one in seen.pressure.values()), default=0)
    yield sample("gateway_longest_wait_seconds", longest)
    yield sample("unbooked_usage_age_seconds", unbooked_seconds())


FROM_POSTGRES: tuple[Collector, ...] = (postgres, fleet, hardware, work, serving, money, messages)
FROM_REDIS: tuple[Collector, ...] = (redis_server, processes, gateways)
