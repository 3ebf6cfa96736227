"""What is promised on the fleet, and so what can still be booked."""

from collections import defaultdict
from datetime import datetime

from django_scopes import scopes_disabled

from federation.models import Node
from scheduling.models import Commitment, Occupancy, Reservation
from scheduling.models.reservations import unfinished
from scheduling.placement.snapshot import NodeView, Pool
from scheduling.policy.admission import Promise, unsold
from scheduling.reading.fleet import Fleet
from tenants.models import Contract, Project
from tenants.tiers import Tier

PROMISE = ("cluster__name", "gpu_model", "gpus", "starts", "ends")


@scopes_disabled()
def promises_made(since: datetime, *, but_for: Contract | None = None) -> list[Promise]:
    """Every tenant's commitments and reservations, but for one contract's."""
    commitments = Commitment.objects.filter(ends__gt=since).exclude(contract=but_for)
    reservations = Reservation.objects.filter(unfinished(since))
    return [Promise(*row) for rows in (commitments, reservations) for row in rows.values_list(*PROMISE)]


class Diary:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.promises = promises_made(fleet.now)
        self._shared = set(Node.objects.filter(shared=True).values_list("cluster__name", "name"))
        # Until then, a job that nothing can preempt may be on the node.
        self._taken: dict[tuple[str, str], float] = defaultdict(float)
        for cluster, held in Occupancy.objects.values_list("cluster__name", "holdings"):
            for node, *_, tier, _, ends in held:
                if tier in ("", Tier.GUARANTEED):
                    self._taken[cluster, node] = max(ends, self._taken[cluster, node])

    def pools_for(self, project: Project | None) -> list[Pool]:
        """Those on which the project could book."""
        regions = project.allowed_regions if project else None
        return [
            pool
            for pool in self.fleet.pools
            if pool.place.gpu_model
            and not (pool.place.reservation or pool.closed or pool.leaving or pool.is_offered)
            if not self.fleet.clusters[pool.place.cluster].missing_settings
            if regions is None or pool.region in regions
        ]

    def sellable(self, pool: Pool) -> list[NodeView]:
        return [node for node in pool.nodes if (pool.place.cluster, node.name) not in self._shared]

    def unsold(self, pool: Pool, starts: datetime, ends: datetime) -> int:
        """The GPUs that no commitment, reservation or maintenance needs at any moment in between."""
        cluster, model, _ = pool.place
        sizes = {node.name: node.gpus for node in self.sellable(pool)}
        repairs = [
            Promise(cluster, model, sum(sizes.get(name, 0) for name in row.nodes), row.starts, row.ends)
            for row in self.fleet.maintenance
            if self.fleet.names.get(row.cluster_id) == cluster
        ]
        wanted = Promise(cluster, model, 0, starts, ends)
        return unsold(wanted, {cluster: sum(sizes.values())}, self.promises + repairs)[cluster]

    def bookable(self, pool: Pool, starts: datetime, ends: datetime) -> list[NodeView]:
        """From the pool's far end, so that bookings leave the same nodes free for long jobs."""
        first, last = starts.timestamp(), ends.timestamp()
        closed = {name for w in pool.windows if w.starts < last and first < w.ends for name in w.nodes}
        nodes, left = [], self.unsold(pool, starts, ends)
        for node in reversed(self.sellable(pool)):
            free = node.name not in closed and self._taken[pool.place.cluster, node.name] <= first
            if (node.up or node.parked) and free and node.gpus <= left:
                nodes.append(node)
                left -= node.gpus
        return nodes
