"""How well a pool suits a job. Every term is a cost from 0 to 1, and the lowest weighted sum wins."""

from typing import NamedTuple

from scheduling.placement.fit import Fit
from scheduling.placement.room import Room, Spot
from scheduling.placement.snapshot import Distance, Need, Owner, Pool, Snapshot, Waiting
from tenants.tiers import Tier

# At these, a link costs half as much as one that nothing is known about.
MIDDLING_MS = 20
MIDDLING_GBPS = 10
LARGEST_CARD_GB = 512


class Terms(NamedTuple):
    """Already weighted."""

    queue_depth: float
    data_locality: float
    network_distance: float
    price: float
    fragmentation: float
    interconnect: float


class Score(NamedTuple):
    """Compared in this order."""

    preempts: bool
    off_standby: bool
    offered: bool  # another Moorage has only what our own clusters can't start as easily
    cold: bool  # another cluster has its weights, and this one doesn't
    price: float  # only for a job that wants the cheapest card
    total: float
    terms: Terms


def _far(distance: Distance) -> float:
    slow = 1 if distance.latency_ms is None else distance.latency_ms / (distance.latency_ms + MIDDLING_MS)
    narrow = 1 if distance.gbps is None else MIDDLING_GBPS / (distance.gbps + MIDDLING_GBPS)
    return (slow + narrow) / 2


def _interconnect(pool: Pool, found: Fit, spot: Spot | None) -> float:
    if found.gpus < 2:
        return 0
    within_nodes = 0 if pool.card.island >= found.pieces[0].gpus else 0.4
    if len(found.pieces) == 1:
        return within_nodes
    return within_nodes + {1: 0.2, 0: 0.4}.get(spot.switches if spot else 0, 0.6)


class Scorer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._prices: dict[tuple[str, Tier], dict[Pool, float]] = {}
        self._data: dict[tuple[tuple[str, ...], str], tuple[float, float]] = {}

    def _price(self, owner: Owner, tier: Tier, pool: Pool) -> float:
        """Where the contract's prices are level, the card with less memory counts as the cheaper."""
        if (costs := self._prices.get((owner.tenant, tier))) is None:
            stated = {model: price for (model, priced), price in owner.prices.items() if priced == tier}
            dearest = max(stated.values(), default=0)
            costs = self._prices[owner.tenant, tier] = {}
            for each in self._snapshot.pools:
                price = stated.get(each.place.gpu_model, stated.get("", dearest)) / (dearest or 1)
                size = min(each.card.memory_gb or LARGEST_CARD_GB, LARGEST_CARD_GB) / LARGEST_CARD_GB
                costs[each] = 0.98 * price + 0.02 * size if each.place.gpu_model else 0
        return costs[pool]

    def _from_data(self, need: Need, cluster: str) -> tuple[float, float]:
        if (costs := self._data.get((need.data, cluster))) is None:
            away = [home for home in need.data if home != cluster]
            links = (self._snapshot.distances.get(frozenset((home, cluster)), Distance()) for home in away)
            costs = len(away) / len(need.data), sum(map(_far, links)) / len(need.data)
            self._data[need.data, cluster] = costs
        return costs

    def score(self, job: Waiting, room: Room, found: Fit, spot: Spot | None) -> Score:
        need, pool, weights = job.need, room.pool, self._snapshot.tuning
        size, price = room.size or 1, self._price(job.owner, need.tier, pool)
        locality, distance = self._from_data(need, pool.place.cluster) if need.data else (0, 0)
        # An array's later tasks will queue where its first one starts.
        queue = room.backlog + (max(0, found.gpus * job.tasks - room.idle) if job.tasks > 1 else 0)
        # Filling the fullest node of the fullest pool leaves whole nodes, and whole pools, for large jobs.
        scatter = 0.8 * spot.slack + 0.2 * room.idle / size if spot else 0
        terms = Terms(
            weights.queue_depth * queue / (queue + size),
            weights.data_locality * locality,
            weights.network_distance * distance,
            weights.price * price,
            weights.fragmentation * scatter,
            weights.interconnect * _interconnect(pool, found, spot),
        )
        return Score(
            spot is not None and spot.level > 0,
            need.failing_over and not pool.standby,
            pool.is_offered,
            bool(need.warm) and pool.place.cluster not in need.warm,
            price if need.cheapest or not found.gpus else 0,
            sum(terms),
            terms,
        )
