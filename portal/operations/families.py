"""Every metric, and Prometheus's text format. No label names a tenant, a person, a workload or a node."""

from collections.abc import Iterable
from typing import NamedTuple

PREFIX = "moorage_"
BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, float("inf"))


class Family(NamedTuple):
    labels: tuple[str, ...]
    meaning: str
    kind: str = "gauge"


def _family(labels: str, meaning: str, kind: str = "gauge") -> Family:
    return Family(tuple(labels.split()), meaning, kind)


FAMILIES = {
    "dependency_up": _family("dependency", "Whether PostgreSQL takes writes, and whether Redis answers"),
    "collector_up": _family("collector", "Whether a group of these metrics could be read"),
    "standbys": _family("dependency", "Standbys that follow the primary"),
    "postgres_connections_ratio": _family("", "The share of max_connections that is in use"),
    "postgres_size_bytes": _family("", "The size of Moorage's database"),
    "backup_age_seconds": _family("", "Since `moorage backup create` last succeeded, if it ever has"),
    "redis_memory_bytes": _family("", "The memory that Redis uses"),
    "redis_memory_limit_bytes": _family("", "Redis's maxmemory, or without one its host's memory"),
    "processes": _family("role", "Processes that have reported in the last 30 s"),
    "site_workers": _family("cluster", "Site workers that have reported in the last 30 s"),
    "ticking": _family("", "Whether a worker has lately run a tick that a beat sent"),
    "queue_messages": _family("queue", "Messages that no worker has taken"),
    "tasks_total": _family("task outcome", "Tasks that ended", "counter"),
    "task_seconds_total": _family("task", "Time spent in tasks", "counter"),
    "web_responses_total": _family("area status", "Responses of the web processes", "counter"),
    "web_response_seconds": _family("area", "Time to a response's first byte", "histogram"),
    "gateway_responses_total": _family("status", "Responses of the gateways", "counter"),
    "gateway_in_flight": _family("", "Requests that a replica is answering"),
    "gateway_waiting": _family("", "Requests that wait for a replica"),
    "gateway_longest_wait_seconds": _family("", "The longest that one of those has waited"),
    "unbooked_usage_age_seconds": _family("", "The age of the oldest tokens that the ledger lacks"),
    "recent_unanswered_calls": _family("outcome", "Calls of the last 5 minutes that got no whole answer"),
    "last_hour_tokens": _family("direction", "Tokens of the last whole hour"),
    "models": _family("state", "Models and services that staff run"),
    "cluster_state": _family("cluster state", "1 for the state that the cluster is in"),
    "cluster_silence_seconds": _family("cluster", "Since the cluster last answered"),
    "nodes": _family("cluster state", "Nodes that are up, draining, down or asleep"),
    "gpus": _family("cluster gpu_model state", "GPUs that are busy, idle or out of service"),
    "uncovered_gpus": _family("cluster", "Reserved GPUs for which there is no working one"),
    "silent_bmcs": _family("cluster", "BMCs whose last poll failed"),
    "open_incidents": _family("cluster", "Incidents that have not ended"),
    "power_watts": _family("cluster", "The draw that BMCs report"),
    "power_emergencies": _family("", "Sites that have a power emergency"),
    "workloads": _family("state", "Workloads that have not ended"),
    "change_requests": _family("cluster state", "Open change requests: pending, retrying or due"),
    "change_request_delay_seconds": _family("cluster", "How long the oldest due change request has been due"),
    "metering_lag_seconds": _family("cluster", "How long a reading of Slurm's accounting is overdue"),
    "ledger_differences": _family("cluster", "Runs for which the ledger and Slurm's accounting differ"),
    "ledger_check_failed": _family("cluster", "Whether the last check of the ledger could not be made"),
    "failing_exports": _family("", "Scheduled exports whose last try failed"),
    "failing_providers": _family("", "Sign-in providers whose last reconcile had a problem"),
    "failing_webhooks": _family("", "Webhooks whose last delivery failed"),
    "unsent_mail_age_seconds": _family("", "The age of the oldest letter that the mail server hasn't taken"),
}


class Sample(NamedTuple):
    name: str  # of a family, or of a histogram's part
    labels: tuple[str, ...]  # values, in the family's order
    value: float


def sample(name: str, value: float, *labels: object) -> Sample:
    return Sample(name, tuple(map(str, labels)), float(value))


def family_of(name: str) -> str:
    return name if name in FAMILIES else name.rpartition("_")[0]


def _line(one: Sample) -> str:
    names = (*FAMILIES[family_of(one.name)].labels, "le")
    values = (text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for text in one.labels)
    labels = ",".join(f'{name}="{value}"' for name, value in zip(names, values, strict=False))
    return f"{PREFIX}{one.name}{labels and f'{{{labels}}}'} {one.value:.15g}"


def _order(one: Sample) -> tuple[object, ...]:
    bucket = one.name.endswith("_bucket")
    return (one.labels[:-1], one.name, float(one.labels[-1])) if bucket else (one.labels, one.name, 0)


def exposition(samples: Iterable[Sample]) -> str:
    grouped: dict[str, list[Sample]] = {name: [] for name in FAMILIES}
    for one in samples:
        # Processes of another release may count what this one doesn't know.
        grouped.get(family_of(one.name), []).append(one)
    lines = []
    for name, family in FAMILIES.items():
        if grouped[name]:
            lines += [f"# HELP {PREFIX}{name} {family.meaning}.", f"# TYPE {PREFIX}{name} {family.kind}"]
            lines += map(_line, sorted(grouped[name], key=_order))
    return "\n".join(lines) + "\n"
