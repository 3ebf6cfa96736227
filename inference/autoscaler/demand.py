"""How many replicas an endpoint's traffic calls for."""

import math
from dataclasses import replace

from inference.autoscaler.snapshot import EndpointView, Memory, Snapshot, Stage

# For this long after a replica becomes ready, the queue and the latency still describe the time before it.
SETTLE_SECONDS = 30
LONG_WAIT_SECONDS = 1
COMFORTABLE = 0.7  # of their concurrency, for the replicas that would be left after scaling in


def _strain(endpoint: EndpointView, now: float) -> str:
    """Why its ready replicas are too few, or nothing."""
    if not (ready := endpoint.at(Stage.READY)):
        return ""
    settled = now - max(replica.since for replica in ready)
    patience = min(LONG_WAIT_SECONDS, endpoint.first_token_ms / 1000)
    backlog = endpoint.longest_wait >= settled and settled < SETTLE_SECONDS
    if endpoint.waiting and endpoint.longest_wait >= patience and not backlog:
        return f"Requests have waited {endpoint.longest_wait:.0f} s for a turn."
    # A request that has a replica to itself would be no quicker with another.
    crowded = endpoint.in_flight + endpoint.waiting > len(ready)
    if crowded and endpoint.first_byte_ms > endpoint.first_token_ms and settled >= SETTLE_SECONDS:
        return f"Answers take {endpoint.first_byte_ms:,.0f} ms to begin."
    return ""


def demand(endpoint: EndpointView, snapshot: Snapshot, now: float) -> tuple[Memory, str]:
    """What to remember, and why the number changed if it did."""
    memory, ready = endpoint.memory, endpoint.at(Stage.READY)
    taken = endpoint.waiting + sum(replica.in_flight or 0 for replica in ready)
    used_at = now if taken else max(memory.used_at, min(endpoint.last_used, now))
    strain, wanted = _strain(endpoint, now), memory.wanted
    needed = wanted > 1 and (strain or taken > (wanted - 1) * endpoint.concurrency * COMFORTABLE)
    memory = replace(memory, used_at=used_at, needed_at=now if needed else memory.needed_at)

    def to(number: int, reason: str) -> tuple[Memory, str]:
        return (memory, "") if number == wanted else (replace(memory, wanted=number, scaled_at=now), reason)

    def quiet(*moments: float) -> bool:
        return now - max(*moments, snapshot.counted_since) >= endpoint.idle_seconds

    if endpoint.closed:
        return to(0, endpoint.closed)
    if wanted < endpoint.minimum:
        return to(endpoint.minimum, f"It keeps a minimum of {endpoint.minimum}.")
    if wanted > endpoint.maximum:
        return to(endpoint.maximum, f"Its maximum is {endpoint.maximum}.")
    if not wanted:
        asked = taken or (used_at > memory.scaled_at and now - used_at < endpoint.idle_seconds)
        return to(1 if asked else 0, "A request came.")
    if strain and len(ready) >= wanted and not any(replica.outgoing for replica in ready):
        more = max(1, min(wanted, math.ceil(endpoint.waiting / endpoint.concurrency)))
        return to(min(endpoint.maximum, wanted + more), strain)
    # Loading may take longer than its client waits, and that client will be back.
    loading = endpoint.at(Stage.STARTING) and not ready
    if not loading and quiet(used_at, min((replica.since for replica in ready), default=0)):
        return to(endpoint.minimum, f"It was idle for {endpoint.idle_seconds:,.0f} s.")
    if wanted > max(1, endpoint.minimum) and quiet(memory.needed_at, memory.scaled_at):
        return to(wanted - 1, "Fewer replicas are enough.")
    return memory, ""
