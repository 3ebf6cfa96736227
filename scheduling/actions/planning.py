"""Which nodes a reservation would get, and whether its tenant may have them. Nothing is saved here."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from federation.actions.clusters import find_cluster
from scheduling.models import Reservation
from scheduling.models.reservations import unfinished
from scheduling.placement.fit import is_of_model
from scheduling.placement.snapshot import NodeView, Place
from scheduling.policy.admission import Promise, unsold
from scheduling.reading.diary import Diary
from scheduling.reading.owners import Owners
from tenants.errors import Conflict, Refused
from tenants.models import Contract, Project
from tenants.standing import Standing, standing_under
from tenants.tiers import Tier

SHORTEST, LONGEST, FURTHEST = timedelta(minutes=1), timedelta(days=90), timedelta(days=366)
LATE = timedelta(minutes=15)  # a form that says "now" is sent a little later


def term_of(starts: datetime | None, ends: datetime, now: datetime) -> tuple[datetime, datetime]:
    """In whole seconds, as Slurm keeps them."""
    if starts and starts < now - LATE:
        raise Refused("Its start has passed.", "starts")
    starts, ends = max(starts or now, now).replace(microsecond=0), ends.replace(microsecond=0)
    if starts > now + FURTHEST:
        raise Refused("It has to start within a year.", "starts")
    if not SHORTEST <= ends - starts <= LONGEST:
        raise Refused(f"It has to end after it starts, by a minute to {LONGEST.days} days.", "ends")
    return starts, ends


def _enough(nodes: Sequence[NodeView], gpus: int) -> list[NodeView]:
    chosen: list[NodeView] = []
    for node in nodes:
        if sum(each.gpus for each in chosen) < gpus:
            chosen.append(node)
    return chosen if sum(each.gpus for each in chosen) >= gpus else []


class Planner:
    """For some projects, read at once. Their tenants must be in scope."""

    def __init__(self, diary: Diary, projects: Collection[Project]) -> None:
        self.diary, self.fleet = diary, diary.fleet
        self._owners = Owners(self.fleet, projects)
        tenants = {project.tenant_id for project in projects}
        self._contracts = list(Contract.objects.filter(tenant__in=tenants))
        held = Reservation.objects.filter(unfinished(self.fleet.now), project__tenant__in=tenants)
        self._held = list(held.values_list("project__tenant", "gpus", "starts", "ends"))

    def plan(
        self,
        project: Project,
        *,
        gpus: int,
        gpu_model: str,
        ends: datetime,
        starts: datetime | None = None,
        cluster: str = "",
    ) -> Reservation:
        """As staff could book it. For anybody else, `check_ceiling` comes next."""
        if gpus < 1:
            raise Refused("Book at least one GPU.", "gpus")
        starts, ends = term_of(starts, ends, self.fleet.now)
        named = cluster and (self.fleet.clusters.get(cluster) or find_cluster(cluster)).name
        open_to_it = [p for p in self.diary.pools_for(project) if named in ("", p.place.cluster)]
        free = {
            p: self.diary.bookable(p, starts, ends) for p in open_to_it if is_of_model(p, gpu_model.lower())
        }
        if not free:
            models = ", ".join(sorted({pool.place.gpu_model for pool in open_to_it})) or "none"
            raise Refused(
                f"No {gpu_model[:60]} GPUs can be booked there. The models are: {models}.", "gpu_model"
            )
        # The pool with the least to spare, which keeps larger ones whole.
        roomy = (p for p in free if _enough(free[p], gpus))
        pool = min(roomy, key=lambda p: (not p.online, len(free[p])), default=None)
        if pool is None:
            most = ", ".join(
                f"{sum(n.gpus for n in nodes)} on {p.place.cluster}" for p, nodes in free.items()
            )
            raise Conflict(
                f"{gpus} {gpu_model} GPUs aren't free for all of that time. The most is {most}.", "gpus"
            )

        nodes = _enough(free[pool], gpus)
        row = Reservation(
            project=project,
            cluster=self.fleet.clusters[pool.place.cluster],
            gpu_model=pool.place.gpu_model,
            gpus=sum(node.gpus for node in nodes),
            nodes=sorted(node.name for node in nodes),
            starts=starts,
            ends=ends,
        )
        self._check_terms(row, pool.place)
        return row

    def _standings(self, row: Reservation) -> list[Standing]:
        moments = (row.starts, row.ends - timedelta(seconds=1))
        return [standing_under(row.project.tenant, self._contracts, moment) for moment in moments]

    def _check_terms(self, row: Reservation, place: Place) -> None:
        if closed := next(filter(None, (term.closed_because for term in self._standings(row))), ""):
            raise Conflict(f"It can't be booked for that time. {closed}")
        if halted := self._owners.standing(row.project_id).halted_because:
            raise Conflict(f"It can't be booked now. {halted}")
        if row.project.expires_at and row.project.expires_at < row.ends:
            raise Conflict("The project's term ends before that does. Renew the project first.", "ends")
        for limit in self._owners.of(row.project_id, None).limits:
            binds = limit.tier is None and limit.spent_until is None and limit.covers(Tier.GUARANTEED, place)
            if binds and limit.gpus < row.gpus:
                raise Conflict(
                    f"That is {row.gpus} GPUs, in whole nodes, and {limit.name} is {limit.gpus}.", "gpus"
                )

    def check_ceiling(self, row: Reservation) -> None:
        booked = [Promise("", "", *held[1:]) for held in self._held if held[0] == row.project.tenant_id]
        ceiling = min(term.burst for term in self._standings(row))
        if row.gpus > (left := unsold(Promise("", "", 0, row.starts, row.ends), {"": ceiling}, booked)[""]):
            raise Conflict(
                f"That is {row.gpus} GPUs, in whole nodes. Reservations at once stay within the contract's "
                f"burst ceiling of {ceiling}, which leaves {left}. Staff can book more.",
                "gpus",
            )
