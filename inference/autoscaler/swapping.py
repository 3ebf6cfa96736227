"""Giving up the least useful replica, so that a model that is waited for can load."""

from collections import Counter
from collections.abc import Iterator, Sequence

from inference.autoscaler.snapshot import EndpointView, ReplicaView, Snapshot, Stage
from tenants.tiers import Tier

PATIENCE_SECONDS = 3  # for placement to find room by itself, and between one swap and the next
RESIDENCE_SECONDS = 10  # what has just been loaded, or just been used, stays this long
TURN_SECONDS = 120  # of a model's only replica, while both it and another model are in demand

Victim = tuple[EndpointView, ReplicaView]


def _dispensable(endpoint: EndpointView, waited: float, now: float) -> Iterator[ReplicaView]:
    ready = endpoint.at(Stage.READY)
    if len(ready) <= endpoint.minimum or endpoint.memory.wanted <= endpoint.minimum:
        return
    in_use = len(ready) == 1 and now - endpoint.memory.used_at < RESIDENCE_SECONDS
    for replica in ready:
        resident = now - replica.since
        had_its_turn = resident >= TURN_SECONDS and waited >= RESIDENCE_SECONDS
        if (
            replica.tier == Tier.RECLAIMABLE
            and resident >= RESIDENCE_SECONDS
            and (had_its_turn or not in_use)
        ):
            yield replica


def _usefulness(victim: Victim) -> tuple[bool, int, float, int]:
    endpoint, replica = victim
    sole = len(endpoint.at(Stage.READY)) == 1
    return sole and bool(replica.in_flight), replica.in_flight or 0, endpoint.memory.used_at, replica.gpus


def _victim(
    claimant: EndpointView, own: Sequence[EndpointView], snapshot: Snapshot, now: float
) -> Victim | None:
    shortage = claimant.shortage
    assert shortage is not None
    victims = [
        (endpoint, replica)
        for endpoint in own
        for replica in _dispensable(endpoint, claimant.longest_wait, now)
        if replica.gpus and replica.place in shortage.places
    ]
    freed = Counter(snapshot.free)
    for _, replica in victims:
        freed[replica.node] += replica.gpus
    helpful = [victim for victim in victims if shortage.of_quota or freed[victim[1].node] >= shortage.gpus]
    return min(helpful, key=_usefulness, default=None)


def swaps(endpoints: Sequence[EndpointView], snapshot: Snapshot, now: float) -> Iterator[tuple[int, Victim]]:
    """Each claimant's id, with what goes for it. A project gives up only its own, and one at a time."""
    claimants = [
        endpoint
        for endpoint in endpoints
        if endpoint.shortage and endpoint.waiting and not endpoint.at(Stage.STARTING, Stage.READY)
        if any(now - replica.since >= PATIENCE_SECONDS for replica in endpoint.at(Stage.PENDING))
        if now - endpoint.memory.scaled_at >= PATIENCE_SECONDS
    ]
    # What a replica of their own is about to free may be enough. A preempted one frees nothing for them.
    busy = {e.owner for e in endpoints for r in e.replicas if r.stage == Stage.DRAINING and not r.gone}
    for claimant in sorted(claimants, key=lambda endpoint: -endpoint.longest_wait):
        own = [endpoint for endpoint in endpoints if endpoint.owner == claimant.owner]
        if claimant.owner not in busy and (victim := _victim(claimant, own, snapshot, now)):
            busy.add(claimant.owner)
            yield claimant.id, victim
