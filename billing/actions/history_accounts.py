"""An imported account's runs enter the ledger when it has a project."""

from collections.abc import Sequence
from itertools import islice

from django.db import transaction
from django.utils import timezone

from billing.models.history import ImportedRun, SlurmAccount
from federation.models import Cluster
from scheduling.models import Reservation, Run
from scheduling.site.imported import IMPORTED, hold_new_runs, source_of
from scheduling.site.refunding import refund_of
from tenants import slurm_names
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, NotFound, Refused
from tenants.locks import lock_until_commit
from tenants.models import Affiliation, Membership, Meter, Project, UsageRow

BATCH = 2000


def find_cluster(name: str) -> Cluster:
    """A cluster that has left has a history too."""
    cluster = None if "\0" in name else Cluster.including_removed.filter(name=name).first()
    if cluster is None:
        names = ", ".join(Cluster.objects.values_list("name", flat=True)) or "none"
        raise NotFound(f"There is no cluster {name[:60]!r}. There are: {names}.", "cluster")
    return cluster


def hold_history(cluster: Cluster) -> None:
    lock_until_commit(f"the history of {cluster.name}")


def projects_by_account() -> dict[str, Project]:
    return {project.slurm_account: project for project in Project.objects.select_related("tenant")}


def enter_in_ledger(cluster: Cluster, runs: Sequence[ImportedRun]) -> None:
    """Those whose account has a project."""
    runs = [run for run in runs if run.account.project and run.quantity]
    members = Membership.objects.filter(user__unix_name__in={run.user for run in runs} - {""})
    people = {
        (tenant, unix_name): (user, email)
        for tenant, unix_name, user, email in members.values_list(
            "tenant", "user__unix_name", "user", "user__email"
        )
    }
    affiliations = Affiliation.objects.filter(user__in={user for user, _ in people.values()})
    institutions = {
        (t, u): slug for t, u, slug in affiliations.values_list("tenant", "user", "institution__slug")
    }
    named = {run.reservation.removeprefix(slurm_names.PREFIX) for run in runs} - {""}
    booked = {
        (row.slurm_name, row.project_id): row.pk
        for row in Reservation.objects.filter(cluster=cluster, pk__in=named)
    }
    rows = []
    for run in runs:
        project = run.account.project
        assert project is not None
        user, email = people.get((project.tenant_id, run.user), (0, run.user))
        source = source_of(cluster, run.raw_id or run, run.start)
        rows.append(
            UsageRow(
                key=source + IMPORTED,
                source=source,
                tenant_id=project.tenant_id,
                project=project.slug,
                user=email,
                institution=institutions.get((project.tenant_id, user), ""),
                cluster=cluster.name,
                slurm_job_id=run.raw_id or run.job,
                tier=run.tier,
                gpu_model=run.gpu_model,
                reservation=booked.get((run.reservation, project.pk), ""),
                meter=Meter.GPU_SECONDS if run.gpus else Meter.CPU_SECONDS,
                quantity=run.quantity,
                start=run.start,
                end=run.end,
            )
        )
        if run.node_failed:
            rows += refund_of(rows[-1], "lost", run.start, run.end)
    UsageRow.objects.bulk_create(rows, ignore_conflicts=True)


def _unmetered(cluster: Cluster, runs: Sequence[ImportedRun]) -> list[ImportedRun]:
    """Live metering reads an account from the day that its project exists."""
    hold_new_runs(cluster)
    live = Run.objects.filter(attempt__cluster=cluster, attempt__slurm_job_id__in={run.job for run in runs})
    metered = set(live.values_list("attempt__slurm_job_id", "task", "started_at"))
    return [run for run in runs if (run.job, run.task, run.start) not in metered]


@transaction.atomic
def assign_account(actor: Actor, account: SlurmAccount, project: Project) -> None:
    """Later imports follow it."""
    actor.require_staff()
    cluster = account.cluster
    hold_history(cluster)
    account.refresh_from_db()
    if account.project == project:
        return
    if account.project:
        raise Conflict(f"{account} is in the ledger as {account.project}'s, and the ledger only grows.")
    account.project = project
    account.save()
    kept = account.runs.order_by("pk").iterator(BATCH)
    while runs := list(islice(kept, BATCH)):
        enter_in_ledger(cluster, _unmetered(cluster, runs) if slurm_names.owned(account.name) else runs)
    audit.record(actor, "account.assigned", account, project.tenant, project=project.slug, jobs=account.jobs)


@transaction.atomic
def claim_account(actor: Actor, cluster: Cluster, name: str, project: Project) -> bool:
    """Assign a site's account by its name, even before any of its jobs is imported. False if it was."""
    actor.require_staff()
    if not 0 < len(name) <= 200 or slurm_names.owned(name):
        raise Refused(f"{name[:60]!r} is not the name of one of the site's own Slurm accounts.")
    hold_history(cluster)
    never = dict.fromkeys(("first_start", "last_end"), timezone.now())
    account, _ = SlurmAccount.objects.get_or_create(cluster=cluster, name=name, defaults=never)
    if account.project == project:
        return False
    assign_account(actor, account, project)
    return True
