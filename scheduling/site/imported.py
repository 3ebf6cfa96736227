"""A run enters the ledger by live metering or by an import of sacct's output, and never by both."""

from collections.abc import Mapping
from datetime import datetime

from federation.models import Cluster
from federation.slurm.records import Job
from tenants.locks import lock_until_commit
from tenants.models import UsageRow

IMPORTED = ":0"  # ends an imported row's key. Live metering counts a run's rows from 1


def source_of(cluster: Cluster, job: object, started: datetime) -> str:
    return f"slurm:{cluster.name}:{job}:{started.timestamp():.0f}"


def sources_of(cluster: Cluster, job: Job) -> list[str]:
    """Its own first. A file without JobIDRaw knows an array's task only as 12_3."""
    assert job.started is not None
    names = [job.id] if job.array_task is None else [job.id, f"{job.array_id}_{job.array_task}"]
    return [source_of(cluster, name, job.started) for name in names]


def hold_new_runs(cluster: Cluster) -> None:
    lock_until_commit(f"new runs on {cluster.name}")


def imported_among(cluster: Cluster, jobs: Mapping[str, Job]) -> set[str]:
    """Of jobs by their source. No other is imported until the caller commits."""
    if not jobs:
        return set()
    hold_new_runs(cluster)
    keys = {other + IMPORTED: source for source, job in jobs.items() for other in sources_of(cluster, job)}
    return {keys[key] for key in UsageRow.objects.filter(key__in=keys).values_list("key", flat=True)}
