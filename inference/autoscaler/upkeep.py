"""Bringing one endpoint's replicas to the number that is wanted, without a gap."""

from collections.abc import Iterator

from inference.autoscaler.snapshot import Decision, EndpointView, ReplicaView, Stage, Step
from tenants.tiers import Tier

HEARD_SECONDS = 1  # by then every gateway knows that a replica is draining
DRAIN_SECONDS = 600
# A successor on a tier with a limit may be waiting for the very GPUs that its predecessor holds.
SUCCESSION_SECONDS = 300
PROGRESS = (Stage.READY, Stage.STARTING, Stage.PENDING)


def _overdue(endpoint: EndpointView, replica: ReplicaView, now: float) -> Decision | None:
    age = now - replica.since
    if replica.stage == Stage.DRAINING:
        answered = replica.in_flight == 0 and age >= HEARD_SECONDS
        if (answered and not replica.ending) or age >= DRAIN_SECONDS:
            why = "It has drained." if answered else f"It was still answering after {DRAIN_SECONDS} s."
            return Decision(Step.STOP, endpoint.id, why, replica.id)
    elif replica.gone:
        return Decision(Step.DRAIN, endpoint.id, replica.gone, replica.id)
    elif replica.stage == Stage.STARTING and age >= endpoint.start_seconds:
        why = f"It was not ready within {endpoint.start_seconds:,.0f} s."
        return Decision(Step.GIVE_UP, endpoint.id, why, replica.id)
    return None


def _worth(replica: ReplicaView) -> tuple[int, int, float]:
    """The best to keep first."""
    return PROGRESS.index(replica.stage), -(replica.in_flight or 0), replica.since


def upkeep(endpoint: EndpointView, wanted: int, why: str, now: float) -> Iterator[Decision]:
    live, given_up = [], False
    for replica in endpoint.replicas:
        if decision := _overdue(endpoint, replica, now):
            given_up |= decision.step == Step.GIVE_UP
            yield decision
        elif replica.stage != Stage.DRAINING:
            live.append(replica)

    floor = min(wanted, endpoint.minimum)
    missing, kept, spare = [endpoint.tier] * floor + [Tier.RECLAIMABLE] * (wanted - floor), [], []
    for replica in sorted(live, key=_worth):
        if replica.tier in missing and not replica.outgoing:
            missing.remove(replica.tier)
            kept.append(replica)
        else:
            spare.append(replica)

    # Those that are to go stand in until their successors are ready.
    unready = wanted - sum(replica.stage == Stage.READY for replica in kept)
    stand_ins = [replica for replica in spare if replica.stage == Stage.READY]
    stand_ins = sorted(stand_ins, key=lambda replica: bool(replica.outgoing))[
        : 0 if endpoint.stateful else unready
    ]
    stuck = {r.tier for r in kept if r.stage == Stage.PENDING and now - r.since >= SUCCESSION_SECONDS}
    if len(live) == len(endpoint.replicas) and not endpoint.failing:
        in_the_way = [replica for replica in stand_ins if replica.tier in stuck - {Tier.RECLAIMABLE}]
        stand_ins = [replica for replica in stand_ins if replica not in in_the_way[-1:]]
    for replica in spare:
        if replica not in stand_ins:
            step = Step.DRAIN if replica.stage == Stage.READY else Step.STOP
            yield Decision(step, endpoint.id, replica.outgoing or why or "It is not needed.", replica.id)

    if now < endpoint.retry_at or given_up or (endpoint.stateful and endpoint.replicas):
        return
    if endpoint.failing:  # one finds out as well as many
        missing = missing[: all(replica.stage == Stage.READY for replica in kept)]
    for tier in missing:
        yield Decision(Step.START, endpoint.id, why or "It takes another's place.", tier=tier)
