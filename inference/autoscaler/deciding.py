"""One pass of the autoscaler, on one snapshot."""

from dataclasses import replace

from inference.autoscaler.demand import demand
from inference.autoscaler.snapshot import Decision, Outcome, Snapshot, Stage, Step
from inference.autoscaler.swapping import swaps
from inference.autoscaler.upkeep import upkeep

SWAPPED_OUT = "Its GPUs were needed for a model that was waited for."
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 10, 600


def back_off(failures: int) -> float:
    return min(FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 10), LONGEST_RETRY_SECONDS)


def decide(snapshot: Snapshot, now: float) -> Outcome:
    decisions: list[Decision] = []
    memories, steady, unsteady = {}, [], set()
    for endpoint in snapshot.endpoints:
        memories[endpoint.id], why = demand(endpoint, snapshot, now)
        steps = list(upkeep(endpoint, memories[endpoint.id].wanted, why, now))
        decisions += steps
        steady.append(replace(endpoint, memory=memories[endpoint.id]))
        if any(decision.step == Step.DRAIN for decision in steps):
            unsteady.add(endpoint.owner)

    calm = [] if snapshot.blind else [endpoint for endpoint in steady if endpoint.owner not in unsteady]
    for claimant, (endpoint, replica) in swaps(calm, snapshot, now):
        decisions = [d for d in decisions if (d.endpoint, d.step) != (endpoint.id, Step.START)]
        decisions.append(Decision(Step.DRAIN, endpoint.id, SWAPPED_OUT, replica.id))
        # Or its own replacement would take the GPUs back.
        left = min(endpoint.memory.wanted, len(endpoint.at(Stage.READY))) - 1
        memories[endpoint.id] = replace(endpoint.memory, wanted=left, scaled_at=now)
        memories[claimant] = replace(memories[claimant], scaled_at=now)
    return Outcome(tuple(decisions), memories)
