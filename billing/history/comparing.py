"""The ledger beside a cluster's accounting, run by run."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Max, Min, QuerySet, Sum

from billing.actions.history_accounts import projects_by_account
from billing.rating.periods import Period
from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.records import Job
from scheduling.models import Run
from scheduling.site.imported import IMPORTED, sources_of
from scheduling.site.metering import OVERLAP
from tenants.models import Meter, UsageRow

A_CALL = timedelta(days=1)  # of accounting, so that a month doesn't meet the time-out
EVER, NEVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
COUNTS_AS = {
    Meter.GPU_SECONDS: Meter.GPU_SECONDS,
    Meter.WAIVED_GPU_SECONDS: Meter.GPU_SECONDS,
    Meter.CPU_SECONDS: Meter.CPU_SECONDS,
    Meter.WAIVED_CPU_SECONDS: Meter.CPU_SECONDS,
}


class Key(NamedTuple):
    source: str
    tenant_id: int
    project: str
    meter: str


@dataclass(slots=True)
class Figures:
    slurm_job_id: int = 0
    start: datetime = NEVER
    end: datetime = EVER
    in_ledger: Decimal = Decimal(0)
    in_slurm: Decimal = Decimal(0)

    def cover(self, job_id: int, start: datetime, end: datetime) -> "Figures":
        self.slurm_job_id, self.start, self.end = job_id, min(self.start, start), max(self.end, end)
        return self


Comparison = dict[Key, Figures]


def _job_and_start(source: str) -> tuple[int, datetime]:
    _, _, job, start = source.split(":")
    return int(job.partition("_")[0]), datetime.fromtimestamp(int(start), UTC)


def _by_source(cluster: Cluster, jobs: Iterable[Job], accounts: Collection[str]) -> dict[str, Job]:
    return {sources_of(cluster, job)[0]: job for job in jobs if job.started and job.account in accounts}


def _day_by_day(slurm: Slurm, period: Period) -> Iterator[Job]:
    start = period.start
    while start < period.end:
        yield from slurm.runs_between(start, min(start + A_CALL, period.end))
        start += A_CALL


def _rows(cluster: Cluster) -> QuerySet[UsageRow]:
    of_runs = rf"^slurm:{cluster.name}:[0-9_]+:[0-9]+$"
    return UsageRow.objects.filter(cluster=cluster.name, meter__in=COUNTS_AS, source__regex=of_runs)


def compare(
    cluster: Cluster, slurm: Slurm, period: Period, read_until: datetime, also: set[str]
) -> Comparison:
    """Whole runs: those that touch the period on either side, and the sources in `also`."""
    projects = projects_by_account()
    jobs = _by_source(cluster, _day_by_day(slurm, period), projects)
    # An imported run may be of an account that isn't Moorage's, or older than what slurmdbd keeps.
    live = _rows(cluster).filter(end__gt=period.start, start__lt=period.end).exclude(key__endswith=IMPORTED)
    unlisted = (also | set(live.order_by().values_list("source", flat=True).distinct())) - jobs.keys()
    again = _by_source(cluster, slurm.runs_of({_job_and_start(source)[0] for source in unlisted}), projects)
    jobs |= {source: job for source, job in again.items() if source in unlisted}

    recent = Run.objects.filter(attempt__cluster=cluster, metered_until__gte=period.start - A_CALL)
    closed = set(recent.exclude(ended_at=None).values_list("source", flat=True))
    unsettled = {  # they still run, or metering has yet to read their end
        source
        for source, job in jobs.items()
        if not job.ended or (job.ended > read_until - OVERLAP and source not in closed)
    }
    figures: dict[Key, Figures] = defaultdict(Figures)
    wanted = {source: source for source in unlisted - unsettled}
    for source, job in jobs.items():
        if job.started and job.ended and source not in unsettled:
            wanted |= dict.fromkeys(sources_of(cluster, job), source)
            project, meter = projects[job.account], Meter.GPU_SECONDS if job.gpus else Meter.CPU_SECONDS
            both = figures[Key(source, project.tenant_id, project.slug, meter)]
            both.cover(job.id, job.started, job.ended).in_slurm += job.elapsed_seconds * (
                job.gpus or job.cpus
            )

    earliest = min((_job_and_start(source)[1] for source in wanted), default=period.end)
    sums = (
        _rows(cluster)
        .filter(end__gte=earliest)
        .order_by()
        .values_list("source", "tenant", "project", "meter")
        .annotate(Sum("quantity"), Min("start"), Max("end"))
    )
    for source, tenant, slug, counted, total, start, end in sums.iterator():
        if own := wanted.get(source):
            both = figures[Key(own, tenant, slug, COUNTS_AS[Meter(counted)])]
            both.cover(_job_and_start(own)[0], start, end).in_ledger += total
    return dict(figures)
