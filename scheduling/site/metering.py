"""From Slurm's accounting to the ledger."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.records import Job
from scheduling.models import Attempt, MeterMark, Reservation, Run, Workload
from scheduling.site.imported import imported_among, source_of
from scheduling.site.matching import match_jobs
from scheduling.site.refunding import refund_run
from tenants import slurm_names
from tenants.models import Affiliation, Meter, UsageRow

OVERLAP = timedelta(minutes=2)
# While slurmdbd is away the controller keeps its records, and hands them over late.
REREAD_EVERY = timedelta(minutes=30)
REREAD_OVERLAP = timedelta(days=1)
METERS = {  # by whether the run has GPUs, and whether its time is waived
    (True, False): Meter.GPU_SECONDS,
    (False, False): Meter.CPU_SECONDS,
    (True, True): Meter.WAIVED_GPU_SECONDS,
    (False, True): Meter.WAIVED_CPU_SECONDS,
}


def _source(cluster: Cluster, job: Job) -> str:
    assert job.started is not None
    if cluster.is_moorage:
        return f"moorage:{cluster.name}:{job.comment}"
    return source_of(cluster, job.id, job.started)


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


class _Ledger:
    """Makes rows for one cluster's runs."""

    def __init__(self, cluster: Cluster, attempts: Collection[Attempt]) -> None:
        self.cluster = cluster
        users = {attempt.workload.user_id for attempt in attempts} - {None}
        affiliations = Affiliation.objects.filter(user__in=users).values_list(
            "tenant", "user", "institution__slug"
        )
        self.institutions = {(tenant, user): slug for tenant, user, slug in affiliations}
        named = {attempt.reservation for attempt in attempts} - {""}
        self.bookings = set(Reservation.objects.filter(pk__in=named).values_list("pk", "project"))

    def row(
        self,
        attempt: Attempt,
        run: Run,
        job: Job,
        seconds: int,
        since: datetime,
        until: datetime,
        *,
        waived: bool = False,
    ) -> UsageRow:
        workload = attempt.workload
        run.ledger_rows += 1
        return UsageRow(
            key=f"{run.source}:{run.ledger_rows}",
            source=run.source,
            tenant=workload.project.tenant,
            project=workload.project.slug,
            user=workload.user.email if workload.user else attempt.unix_user,
            institution=self.institutions.get((workload.project.tenant_id, workload.user_id or 0), ""),
            workload=workload.pk,
            cluster=self.cluster.name,
            slurm_job_id=job.id,
            tier=slurm_names.tier_of(job.qos) or workload.tier,
            gpu_model=run.gpu_model,
            reservation=attempt.reservation
            if (attempt.reservation, workload.project_id) in self.bookings
            else "",
            dedicated=workload.kept and workload.kind in (Workload.Kind.REPLICA, Workload.Kind.SERVICE),
            # A GPU comes with its share of the node, so CPUs are metered only for a job that has none.
            meter=METERS[bool(run.gpus), waived],
            quantity=seconds * (run.gpus or job.cpus),
            start=min(since, until),
            end=max(since, until),
            retraction=seconds < 0 and until < since,
        )


def _advance(ledger: _Ledger, attempt: Attempt, run: Run, job: Job) -> Iterator[UsageRow]:
    """Bring the run up to Slurm's record, with the rows that make the ledger agree."""
    last = job.ended or run.started_at + timedelta(seconds=job.elapsed_seconds + job.suspended_seconds)
    billable = job.elapsed_seconds
    if attempt.billed_until:
        # Once contact was lost it may have done nothing, or what its successor did again.
        heard = int((attempt.billed_until - run.started_at).total_seconds())
        billable = min(billable, max(run.metered_seconds, heard))
    waived = job.elapsed_seconds - billable
    until, since, seconds = (
        last - timedelta(seconds=waived),
        run.metered_until,
        billable - run.metered_seconds,
    )
    if seconds > 0 or (seconds and job.ended):
        run.metered_seconds, run.metered_until = billable, until
        yield ledger.row(attempt, run, job, seconds, since, until)
    if waived and job.ended and not run.ended_at:
        yield ledger.row(attempt, run, job, waived, until, last, waived=True)
    run.state, run.ended_at = job.state.value, job.ended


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
    for source in imported_among(cluster, {s: job for s, (_, job) in started.items() if s not in runs}):
        del started[source]
    ledger = _Ledger(cluster, {attempt for attempt, _ in started.values()})
    new: list[Run] = []
    rows: list[UsageRow] = []
    changed: list[tuple[Attempt, Run]] = []
    for source, (attempt, job) in started.items():
        run = runs.get(source) or _new_run(cluster, attempt, job)
        if run.ended_at and not job.ended:
            continue
        before = run.state, run.ended_at, run.ledger_rows
        rows += _advance(ledger, attempt, run, job)
        if run.pk is None:
            new.append(run)
        elif before != (run.state, run.ended_at, run.ledger_rows):
            run.save()
        else:
            continue
        changed.append((attempt, run))
    Run.objects.bulk_create(new, batch_size=500)
    UsageRow.objects.bulk_create(rows, batch_size=500)
    for attempt, run in changed:
        refund_run(attempt, run)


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
