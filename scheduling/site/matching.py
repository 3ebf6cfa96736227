"""Which attempt each of a cluster's jobs belongs to. A job that has none becomes a workload."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from federation.kubernetes.guard import PLACEHOLDER_MARK
from federation.models import Cluster
from federation.slurm.logs import default_log
from federation.slurm.records import Job
from scheduling.actions import states
from scheduling.actions.stopping import cancel_workload
from scheduling.demands import Demands
from scheduling.models import Attempt, Workload
from scheduling.models.attempts import TAG_PREFIX
from scheduling.models.ids import ID_LENGTH
from scheduling.sbatch import Shape
from scheduling.site.catching_up import take_up
from tenants import slurm_names
from tenants.access import Actor
from tenants.models import Project, User

SENT_TWICE = Actor(rule="a job that reached Slurm twice runs once")


def _known(cluster: Cluster, job_ids: Iterable[int]) -> dict[tuple[str, int | None], list[Attempt]]:
    attempts = Attempt.objects.filter(cluster=cluster, slurm_job_id__in=set(job_ids))
    known = defaultdict(list)
    for attempt in _with_workloads(attempts):
        known[attempt.workload.project.slurm_account, attempt.slurm_job_id].append(attempt)
    return known


def _covers(attempt: Attempt, job: Job) -> bool:
    """Slurm reuses job ids, so one submitted after an attempt ended is another job."""
    if attempt.state == Attempt.State.SUPERSEDED and job.comment == attempt.tag:
        return True  # Slurm may have requeued it since, which counts as submitting it
    return attempt.ended_at is None or job.submitted is None or job.submitted <= attempt.ended_at


def _tag_of(job: Job) -> tuple[str, int] | None:
    """A workload's id, and an attempt's number."""
    workload_id, _, number = (
        job.comment.removeprefix(TAG_PREFIX).removesuffix(PLACEHOLDER_MARK).partition(":")
    )
    if not (job.comment.startswith(TAG_PREFIX) and number.isdecimal() and len(number) < 9):
        return None
    return workload_id, int(number)


def _tagged(cluster: Cluster, job: Job) -> Attempt | None:
    """The attempt that the job's tag names. Anyone can copy a tag, so the account has to agree."""
    if (tag := _tag_of(job)) is None:
        return None
    workload_id, number = tag
    ids = Attempt.objects.filter(cluster=cluster, workload=workload_id, number=number).values_list(
        "pk", flat=True
    )
    attempts = states.locked_attempts(ids)
    ours = attempts and (attempts[0].workload.project.slurm_account, attempts[0].unix_user) == (
        job.account,
        job.user,
    )
    return attempts[0] if ours else None


def _logs(job: Job, default: str) -> dict[str, str]:
    """Accounting doesn't keep the files' names, so a job seen only there is taken to have the default."""
    stdout = posixpath.join(job.directory, job.stdout or default)
    stderr = posixpath.join(job.directory, job.stderr) if job.stderr else stdout
    return {"directory": job.directory, "stdout": stdout, "stderr": "" if stderr == stdout else stderr}


def _shape(job: Job) -> Shape:
    nodes, cpus = max(job.node_count, 1), max(job.cpus, 1)
    return Shape(
        nodes=nodes,
        gpus=job.gpus,
        gpus_per_node=min(job.gpus, 1),
        cpus=cpus,
        memory_per_cpu_mb=job.memory_mb // cpus or None,
        exclusive=job.exclusive,
    )


def _adopt(cluster: Cluster, job: Job) -> Attempt | None:
    tenant, _, slug = job.account.removeprefix(slurm_names.PREFIX).partition("_")
    project = Project.objects.select_related("tenant").filter(tenant__slug=tenant, slug=slug).first()
    if project is None:
        return None
    model = slurm_names.model_of(job.partition) or job.gpu_model.lower()
    workload = Workload.objects.create(
        project=project,
        user=User.objects.filter(unix_name=job.user).first() if job.user else None,
        origin=Workload.Origin.DIRECT,
        name=job.name[:200],
        tier=slurm_names.tier_of(job.qos) or "",
        restart=Workload.Restart.SLURM,
        gpus=job.gpus,
        nodes=max(job.node_count, 1),
        gpu_model=model[:60] if job.gpus else "",
        minutes=job.minutes,
        demands=Demands(shape=_shape(job)).as_json(),
        cluster=cluster,
        slurm_job_id=job.root_id,
    )
    states.announce([workload])
    return Attempt.objects.create(
        workload=workload,
        number=1,
        cluster=cluster,
        gpu_model=model[:60],
        slurm_job_id=job.root_id,
        unix_user=job.user,
        sent_at=timezone.now(),
        **_logs(job, "slurm-%A_%a.out" if job.array_id else "slurm-%j.out"),
    )


@transaction.atomic
def _claim(cluster: Cluster, job: Job) -> Attempt | None:
    tagged = _tagged(cluster, job)
    if tagged and tagged.state == Attempt.State.SUPERSEDED and tagged.slurm_job_id is None:
        states.update(tagged, slurm_job_id=job.root_id)
        return tagged
    if tagged and tagged.ended_at is None and tagged.slurm_job_id in (None, job.root_id):
        if tagged.slurm_job_id is None:
            # sbatch's answer was lost, or hasn't been recorded yet.
            states.update(tagged, slurm_job_id=job.root_id, sent_at=tagged.sent_at or timezone.now())
            if not tagged.aside:
                states.update(tagged.workload, slurm_job_id=job.root_id)
        return tagged
    attempt = _adopt(cluster, job)
    if attempt and tagged and tagged.slurm_job_id != job.root_id and not job.state.ended:
        cancel_workload(SENT_TWICE, attempt.workload)
    elif attempt and not tagged and (tag := _tag_of(job)):
        take_up(attempt.workload, job, tag[0][:ID_LENGTH])
    return attempt


def _learn_logs(attempt: Attempt, job: Job) -> None:
    """For a job that was found by its tag: the answer that named its files was lost."""
    Attempt.objects.filter(pk=attempt.pk, stdout="").update(**_logs(job, default_log(bool(job.array_id))))


def _with_workloads(attempts: QuerySet[Attempt]) -> QuerySet[Attempt]:
    # Fetched apart, because thousands of rows share a few projects and users.
    related = attempts.select_related("workload").defer(
        "verdicts", "workload__submission", "workload__demands"
    )
    return related.prefetch_related("workload__project__tenant", "workload__user")


def attempts_by_id(ids: Collection[int]) -> list[Attempt]:
    return list(_with_workloads(Attempt.objects.filter(pk__in=ids)))


def _being_sent(cluster: Cluster) -> set[str]:
    """The tags of jobs whose sbatch has yet to answer. Whoever sent them is about to record their ids."""
    recently = timezone.now() - timedelta(seconds=settings.SLURM_TIMEOUT)
    unanswered = Attempt.objects.filter(
        cluster=cluster, ended_at=None, slurm_job_id=None, sent_at__gt=recently
    )
    return {attempt.tag for attempt in unanswered.select_related("workload").only("workload__kind", "number")}


def match_jobs(
    cluster: Cluster, jobs: Sequence[Job], *, accounting: bool = False
) -> dict[Attempt, list[Job]]:
    """The caller holds the cluster's watch lock, so that no job is adopted twice."""
    ours = [job for job in jobs if slurm_names.owned(job.account)]
    if not ours:
        return {}
    being_sent = _being_sent(cluster)
    ours = [job for job in ours if job.comment not in being_sent]
    known = _known(cluster, (job.root_id for job in ours))
    matched = defaultdict(list)
    for job in ours:
        candidates = known[job.account, job.root_id]
        attempt = next((attempt for attempt in candidates if _covers(attempt, job)), None)
        # Accounting learns a job's tag only at its end. Until then, the controller's list says whose it is.
        claimable = not job.refused and (job.state.ended or not accounting)
        if attempt is None and claimable and (attempt := _claim(cluster, job)):
            candidates.append(attempt)
        if attempt and not attempt.stdout and job.directory:
            _learn_logs(attempt, job)
        if attempt:
            matched[attempt].append(job)
    return dict(matched)
