"""What the jobs in a listing hold, and what those that wait will take."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from django.db.models import Max

from federation.models import Cluster
from federation.slurm.records import Job, JobState
from scheduling.models import Occupancy
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.queue import NO_TIME_LIMIT
from tenants import slurm_names


def _holdings(job: Job) -> Iterator[list[object]]:
    assert job.started is not None
    started, tier = int(job.started.timestamp()), slurm_names.tier_of(job.qos) or ""
    gpus = {held.node: held.count for held in job.held}
    for node in job.nodes:
        part = gpus.get(node, 0) / job.gpus if job.gpus else 1 / len(job.nodes)
        size = gpus.get(node, 0), math.ceil(job.cpus * part), math.ceil(job.memory_mb * part)
        yield [node, *size, str(tier), started, started + 60 * (job.minutes or NO_TIME_LIMIT)]


def record_occupancy(cluster: Cluster, listing: Sequence[Job]) -> bool:
    """Returns whether anything has come free."""
    running = (j for j in listing if j.started and j.state.holds_resources and j.state != JobState.COMPLETING)
    holdings = [holding for job in sorted(running, key=lambda job: job.id) for holding in _holdings(job)]
    row, _ = Occupancy.objects.get_or_create(cluster=cluster)
    if row.holdings != holdings:
        Occupancy.objects.filter(pk=row.pk).update(holdings=holdings)
    return not set(map(tuple, row.holdings)) <= set(map(tuple, holdings))


def with_whole_nodes(cluster: Cluster, listing: Sequence[Job]) -> Sequence[Job]:
    """Slurm lists a waiting exclusive job with only what it asked for, but will count all that it gets."""
    if not any(job.exclusive and job.state == JobState.PENDING for job in listing):
        return listing
    by_model = cluster.nodes.order_by().values_list("gpu_model").annotate(most=Max("gpus"))
    sizes = {slurm_names.model_partition(model): gpus for model, gpus in by_model}
    sizes[slurm_names.ALL_PARTITION] = max(sizes.values(), default=0)

    def whole(job: Job) -> Job:
        gpus = max(job.gpus, sizes.get(job.partition, 0) * max(job.node_count, 1))
        return replace(job, gpus=gpus if job.gpus else 0, billing=max(job.billing, gpus * UNITS_PER_GPU))

    return [whole(job) if job.exclusive and job.state == JobState.PENDING else job for job in listing]
