"""From Slurm's accounting to the ledger."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.records import Job
from scheduling.models import Attempt, MeterMark, Run
from scheduling.site.matching import match_jobs
from tenants import slurm_names
from tenants.models import Meter, UsageRow

OVERLAP = timedelta(minutes=2)
# While slurmdbd is away the controller keeps its records, and hands them over late.
REREAD_EVERY = timedelta(minutes=30)
REREAD_OVERLAP = timedelta(days=1)


def _source(cluster: Cluster, job: Job) -> str:
    assert job.started is not None
    return f"slurm:{cluster.name}:{job.id}:{job.started.timestamp():.0f}"


def _new_run(cluster: Cluster, attempt: Attempt, job: Job) -> Run:
    assert job.started is not None
    model = job.gpu_model.lower() or attempt.gpu_model
    if job.gpus and not model:
        models = set(cluster.nodes.filter(name__in=job.nodes).values_list("gpu_model", flat=True))
        model = models.pop() if len(models) == 1 else ""
    return Run(
        attempt=attempt,
        source=_source(cluster, job),
        slurm_job_id=job.id,
        task=job.array_task,
        gpus=job.gpus,
        gpu_model=model if job.gpus else "",
        started_at=job.started,
        metered_until=job.started,
    )


def _advance(cluster: Cluster, attempt: Attempt, run: Run, job: Job) -> UsageRow | None:
    """Bring the run up to Slurm's record. Returns the row that makes the ledger agree."""
    until = job.ended or run.started_at + timedelta(seconds=job.elapsed_seconds + job.suspended_seconds)
    seconds, since = job.elapsed_seconds - run.metered_seconds, run.metered_until
    run.state, run.ended_at = job.state.value, job.ended
    if seconds == 0 or (seconds < 0 and not job.ended):
        return None
    run.metered_seconds, run.metered_until, run.ledger_rows = job.elapsed_seconds, until, run.ledger_rows + 1
    workload = attempt.workload
    return UsageRow(
        key=f"{run.source}:{run.ledger_rows}",
        source=run.source,
        tenant=workload.project.tenant,
        project=workload.project.slug,
        user=workload.user.email if workload.user else attempt.unix_user,
        workload=workload.pk,
        cluster=cluster.name,
        slurm_job_id=job.id,
        tier=slurm_names.tier_of(job.qos) or workload.tier,
        gpu_model=run.gpu_model,
        # A GPU comes with its share of the node, so CPUs are metered only for a job that has none.
        meter=Meter.GPU_SECONDS if run.gpus else Meter.CPU_SECONDS,
        quantity=seconds * (run.gpus or job.cpus),
        start=min(since, until),
        end=max(since, until),
        retraction=seconds < 0 and until < since,
    )


@transaction.atomic
def record_runs(cluster: Cluster, records: Mapping[Attempt, Sequence[Job]], live: Collection[int]) -> None:
    """`live` has the ids that the controller lists: accounting alone can show a lost job running for ever."""
    started = {
        _source(cluster, job): (attempt, job)
        for attempt, jobs in records.items()
        for job in jobs
        if job.started and (job.ended or job.id in live)
    }
    runs = Run.objects.in_bulk(started, field_name="source")
    new: list[Run] = []
    rows: list[UsageRow] = []
    for source, (attempt, job) in started.items():
        run = runs.get(source) or _new_run(cluster, attempt, job)
        if run.ended_at and not job.ended:
            continue
        before = run.state, run.ended_at, run.ledger_rows
        if row := _advance(cluster, attempt, run, job):
            rows.append(row)
        if run.pk is None:
            new.append(run)
        elif before != (run.state, run.ended_at, run.ledger_rows):
            run.save()
    Run.objects.bulk_create(new, batch_size=500)
    UsageRow.objects.bulk_create(rows, batch_size=500)


def meter_cluster(cluster: Cluster, slurm: Slurm, live: Collection[int]) -> None:
    """Read accounting from where the last reading stopped, however long ago that was."""
    now = timezone.now()
    mark, _ = MeterMark.objects.get_or_create(
        cluster=cluster, defaults={"read_until": now, "reread_until": now}
    )
    since = mark.read_until - OVERLAP
    if now - mark.reread_until > REREAD_EVERY:
        since, mark.reread_until = mark.reread_until - REREAD_OVERLAP, now
    record_runs(cluster, match_jobs(cluster, slurm.runs_since(since), accounting=True), live)
    mark.read_until = now
    mark.save()
