"""Booking GPUs and maintenance windows, and clearing up after them."""

from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from federation.actions.clusters import require_slurm
from federation.models import Cluster
from federation.signals import fleet_changed
from federation.slurm import hostlist
from scheduling.actions.contracts import CAPACITY_LOCK
from scheduling.actions.evicting import evict
from scheduling.actions.planning import Planner, term_of
from scheduling.actions.policy import refresh_policy, request_policy
from scheduling.actions.states import LOAN_IS_OVER
from scheduling.actions.stopping import cancel_all
from scheduling.models import Attempt, Maintenance, Reservation, Workload
from scheduling.models.reservations import Window, unfinished
from scheduling.reading.diary import Diary
from scheduling.reading.fleet import Fleet
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, NotFound, Refused
from tenants.locks import lock_until_commit
from tenants.models import Project, Tenant
from tenants.tiers import Tier

OVER = Actor(rule="its reservation is over")
TRESPASS = Actor(rule="only reclaimable work may use another project's reservation")


def visible_reservations(actor: Actor) -> QuerySet[Reservation]:
    rows = Reservation.objects.select_related("project__tenant", "cluster")
    return rows if actor.is_staff else rows.filter(project__in=actor.projects())


def find_reservation(actor: Actor, reservation_id: str) -> Reservation:
    reservation = visible_reservations(actor).filter(pk=reservation_id).first()
    if reservation is None:
        raise NotFound(f"There is no reservation {reservation_id[:40]!r} that you can see.")
    return reservation


def _announce(actor: Actor, action: str, row: Window, tenant: Tenant | None) -> None:
    term = {"starts": row.starts.isoformat(), "ends": row.ends.isoformat()}
    nodes = hostlist.compress(sorted(row.nodes))
    audit.record(actor, action, row, tenant, cluster=row.cluster.name, nodes=nodes, **term)
    request_policy(
        actor, f"{row._meta.verbose_name} {row} is {row.state}".capitalize(), [row.cluster], tenant=tenant
    )
    fleet_changed.send(Cluster, cluster=row.cluster)


@transaction.atomic
def book_reservation(
    actor: Actor,
    project: Project,
    *,
    gpus: int,
    gpu_model: str,
    ends: datetime,
    starts: datetime | None = None,
    cluster: str = "",
    name: str = "",
) -> Reservation:
    """The GPUs are rounded up to whole nodes. Without `starts` it begins now."""
    actor.require("manage_project", project)
    lock_until_commit(CAPACITY_LOCK)
    planner = Planner(Diary(Fleet(timezone.now())), [project])
    row = planner.plan(project, gpus=gpus, gpu_model=gpu_model, ends=ends, starts=starts, cluster=cluster)
    audit.assign(row, {"name": name, "booked_by": str(actor)})
    if not actor.is_staff:
        planner.check_ceiling(row)
    row.save()
    _announce(actor, "reservation.book", row, project.tenant)
    return row


def _cancel(actor: Actor, action: str, row: Window, tenant: Tenant | None) -> None:
    lock_until_commit(CAPACITY_LOCK)
    row.refresh_from_db()
    if row.state in ("cancelled", "ended"):
        raise Conflict(f"{row} is already {row.state}.")
    row.cancelled_at = timezone.now()
    row.save(update_fields=["cancelled_at"])
    _announce(actor, action, row, tenant)


@transaction.atomic
def cancel_reservation(actor: Actor, reservation: Reservation) -> None:
    """The project's work in it is cancelled too."""
    actor.require("manage_project", reservation.project)
    _cancel(actor, "reservation.cancel", reservation, reservation.project.tenant)


def _shortfalls(diary: Diary, row: Maintenance) -> list[str]:
    short = []
    for pool in diary.fleet.pools:
        gpus = sum(node.gpus for node in diary.sellable(pool) if node.name in row.nodes)
        there = pool.place.cluster == row.cluster.name and not pool.place.reservation
        if there and gpus and (missing := gpus - diary.unsold(pool, row.starts, row.ends)) > 0:
            short.append(f"{missing} {pool.place.gpu_model}")
    return short


@transaction.atomic
def book_maintenance(
    actor: Actor,
    cluster: Cluster,
    *,
    ends: datetime,
    reason: str,
    starts: datetime | None = None,
    nodes: str = "",
    force: bool = False,
) -> Maintenance:
    """`nodes` is a host list, and all by default. With `force`, commitments may go short meanwhile."""
    actor.require_staff()
    if not reason.strip():
        raise Refused("Give a reason: tenants see it.", "reason")
    lock_until_commit(CAPACITY_LOCK)
    diary = Diary(Fleet(timezone.now()))
    require_slurm(cluster, "nodes to maintain", "cluster")
    known = set(cluster.nodes.values_list("name", flat=True))
    try:
        names = set(hostlist.expand(nodes)) or known
    except ValueError as error:
        raise Refused(f"The nodes can't be read: {error}", "nodes") from None
    if not names or names - known:
        raise Refused(f"{cluster} has no node {min(names - known, default='yet')}.", "nodes")
    starts, ends = term_of(starts, ends, diary.fleet.now)
    row = Maintenance(cluster=cluster, nodes=sorted(names), starts=starts, ends=ends, booked_by=str(actor))
    audit.assign(row, {"reason": reason})
    for other in (*diary.fleet.reservations.values(), *diary.fleet.maintenance):
        if (
            other.cluster_id == cluster.pk
            and other.starts < ends
            and starts < other.ends
            and names & {*other.nodes}
        ):
            what = other._meta.verbose_name
            raise Conflict(
                f"The {what} {other} has {min(names & {*other.nodes})} then. Cancel it, or avoid it."
            )
    if (short := _shortfalls(diary, row)) and not force:
        raise Conflict(
            f"Commitments would be {' and '.join(short)} short meanwhile. Force it to accept that."
        )
    row.save()
    _announce(actor, "maintenance.force" if short else "maintenance.book", row, None)
    return row


@transaction.atomic
def cancel_maintenance(actor: Actor, maintenance: Maintenance) -> None:
    actor.require_staff()
    _cancel(actor, "maintenance.cancel", maintenance, None)


def police_reservations() -> None:
    """Slurm holds the jobs of a reservation that is over for ever, and lets a borrower in on any tier."""
    now = timezone.now()
    live = dict(Reservation.objects.filter(unfinished(now)).values_list("pk", "project"))
    late = Workload.objects.filter(ended_at=None, cancelled_by="", reservation__isnull=False)
    cancel_all(OVER, late.exclude(reservation__in=live))
    inside = Attempt.objects.filter(ended_at=None, workload__cancelled_by="").exclude(reservation="")
    for attempt in inside.select_related("workload__project").defer("workload__submission"):
        workload, owner = attempt.workload, live.get(attempt.reservation)
        if owner is None and attempt.borrowing:
            with transaction.atomic():
                evict(OVER, {attempt.pk: attempt.gpus_held}, LOAN_IS_OVER)
        elif owner is None:
            cancel_all(OVER, [workload])
        elif owner != workload.project_id and workload.tier != Tier.RECLAIMABLE:
            cancel_all(TRESPASS, [workload])
    emptied = Reservation.objects.filter(in_slurm=True, cancelled_at__isnull=False, ends__gt=now)
    for row in emptied.exclude(pk__in=Attempt.objects.filter(ended_at=None).values("reservation")):
        refresh_policy(OVER, f"Reservation {row} has no work left in it", [row.cluster])
        emptied.filter(pk=row.pk).update(in_slurm=False)
