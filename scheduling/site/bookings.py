"""The reservations that a cluster should have, and those that it has."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q

from federation.models import Cluster
from federation.signals import fleet_changed
from federation.slurm import records
from scheduling.models import Attempt, Maintenance, Reservation
from scheduling.models.reservations import Window, unfinished
from tenants import slurm_names
from tenants.models import Tenant


@dataclass(frozen=True)
class Bookings:
    reservations: tuple[records.Reservation, ...]
    gpus: Counter[int]  # by tenant


def _record(
    row: Window, nodes: frozenset[str], now: datetime, accounts: Collection[str] = ()
) -> records.Reservation:
    return records.Reservation(
        name=row.slurm_name,
        starts=row.starts if row.starts > now else None,
        ends=row.ends,
        nodes=nodes & set(row.nodes),
        accounts=frozenset(accounts),
        users=frozenset(() if accounts else ["root"]),
        maintenance=not accounts,
    )


def bookings_on(cluster: Cluster, nodes: frozenset[str], now: datetime) -> Bookings:
    """Slurm won't delete one that has jobs, so a cancelled one stays until they have gone."""
    inside = Attempt.objects.filter(cluster=cluster, ended_at=None).exclude(reservation="").order_by()
    users = defaultdict(set)
    for pk, *project in inside.values_list(
        "reservation", "workload__project__tenant__slug", "workload__project__slug"
    ):
        users[pk].add(slurm_names.project_account(*project))
    current = unfinished(now) & ~Q(project__tenant__state=Tenant.State.OFFBOARDED)
    rows = Reservation.objects.filter(current | Q(pk__in=users), cluster=cluster).select_related(
        "project__tenant"
    )
    gpus: Counter[int] = Counter()
    wanted = [
        _record(row, nodes, now) for row in Maintenance.objects.filter(unfinished(now), cluster=cluster)
    ]
    for row in rows:
        gpus[row.project.tenant_id] += row.gpus
        if row.ends > now:
            wanted.append(_record(row, nodes, now, users[row.pk] | {row.project.slurm_account}))
    return Bookings(tuple(reservation for reservation in wanted if reservation.nodes), gpus)


def record_bookings(cluster: Cluster, found: Sequence[records.Reservation], now: datetime) -> None:
    there = [r.name.removeprefix(slurm_names.PREFIX) for r in found if slurm_names.owned(r.name)]
    changed = 0
    for model in (Reservation, Maintenance):
        rows = model.objects.filter(unfinished(now), cluster=cluster)
        changed += rows.filter(pk__in=there, in_slurm=False).update(in_slurm=True)
        changed += rows.filter(in_slurm=True).exclude(pk__in=there).update(in_slurm=False)
    if changed:
        fleet_changed.send(Cluster, cluster=cluster)


def site_windows(found: Sequence[records.Reservation]) -> list[list[object]]:
    theirs = (r for r in found if r.nodes and not slurm_names.owned(r.name))
    return [[sorted(r.nodes), r.starts.timestamp() if r.starts else 0, r.ends.timestamp()] for r in theirs]
