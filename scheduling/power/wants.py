"""The nodes that waiting work would take, if those that are parked for power were open to it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from scheduling.placement.cycle import decide
from scheduling.placement.decision import Decision
from scheduling.placement.snapshot import LEVEL, Pool, Snapshot
from scheduling.power.watts import Key
from tenants.tiers import Tier

GUARANTEED = LEVEL[Tier.GUARANTEED]
PUZZLING_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class Want:
    nodes: frozenset[Key]
    guaranteed: bool = False
    overdue: bool = False  # it has waited for long enough that power is saved up for it
    guess: bool = False  # Slurm won't start it where there is room, so it needs one of these, unknown to us


def _opened(pool: Pool, coming: Collection[Key], spare: Collection[Key]) -> Pool:
    """Placement takes the first of equal nodes, so those that cost nothing to open come first."""
    keys = {node.name: Key(pool.place.cluster, node.name) for node in pool.nodes}
    nodes = sorted(pool.nodes, key=lambda node: (not node.up, keys[node.name] not in coming))
    opened = (replace(n, up=True) if keys[n.name] in coming or keys[n.name] in spare else n for n in nodes)
    return replace(pool, nodes=tuple(opened))


def _taken(decision: Decision) -> frozenset[Key]:
    if not (offer := decision.chosen) or not offer.spot:
        return frozenset()
    places = (place for spot in (offer.spot, *decision.further) for place in spot.nodes)
    return frozenset(Key(offer.pool.place.cluster, offer.pool.nodes[place].name) for place in places)


def wants_of(
    snapshot: Snapshot, now: float, *, coming: Collection[Key], spare: Collection[Key]
) -> Iterator[Want]:
    """In the order of their turns. `coming` are being opened already, and `spare` could be."""
    declined = {j.id for j in snapshot.waiting if j.queued and j.queued.declined and not j.queued.chosen}
    waiting = tuple(
        replace(job, queued=replace(job.queued, declined=False)) if job.queued else job
        for job in snapshot.waiting
    )

    def cycle(opened: Collection[Key]) -> list[Decision]:
        pools = tuple(_opened(pool, coming, opened) for pool in snapshot.pools)
        return decide(replace(snapshot, pools=pools, waiting=waiting), now, estimates=False)

    as_it_is = cycle(())
    opened = {decision.job.id: decision for decision in (cycle(spare) if spare else as_it_is)}
    for decision in as_it_is:
        job, nodes, other = decision.job, _taken(decision), opened[decision.job.id]
        waited = now - (job.queued.since if job.queued else job.submitted)
        if nodes and job.id in declined and waited > PUZZLING_SECONDS and not any(k in coming for k in nodes):
            pools = [pool for route in decision.routes for pool, _ in route.options]
            yield Want(
                nodes=frozenset(Key(p.place.cluster, n.name) for p in pools for n in p.nodes), guess=True
            )
        if not nodes or len(other.further) > len(decision.further):
            nodes = _taken(other)
        if nodes:
            overdue = now - job.submitted >= snapshot.tuning.patience_seconds
            yield Want(nodes=nodes, guaranteed=LEVEL[job.need.tier] == GUARANTEED, overdue=overdue)
