"""Whether a workload's parents let it run yet."""

from collections.abc import Sequence
from dataclasses import dataclass

from scheduling.models import Workload, WorkloadDependency
from scheduling.sbatch import Condition

AWAITED = {
    Condition.STARTED: "start",
    Condition.ENDED: "end",
    Condition.SUCCEEDED: "succeed",
    Condition.FAILED: "fail",
}


@dataclass(frozen=True, slots=True)
class Hold:
    reason: str
    hopeless: bool = False
    parent: Workload | None = None  # the one that it waits for


def _met(dependency: WorkloadDependency) -> bool | None:
    """None while it is too early to say."""
    parent, condition = dependency.parent, dependency.condition
    if condition == Condition.STARTED and parent.started_at:
        return True
    if not parent.finished:
        return None
    succeeded = parent.state == Workload.State.SUCCEEDED
    return {Condition.SUCCEEDED: succeeded, Condition.FAILED: not succeeded}.get(Condition(condition), True)


def held_by(dependencies: Sequence[WorkloadDependency], *, one_is_enough: bool) -> Hold | None:
    outcomes = [_met(dependency) for dependency in dependencies]
    if not outcomes or (any(outcomes) if one_is_enough else all(outcomes)):
        return None
    hopeless = None not in outcomes if one_is_enough else False in outcomes
    culprit = dependencies[outcomes.index(False if hopeless else None)]
    awaited = f"{culprit.parent_id} to {AWAITED[Condition(culprit.condition)]}"
    if hopeless:
        return Hold(f"It waited for {awaited}, which it didn't.", hopeless=True)
    return Hold(f"Waiting for {awaited}.", parent=culprit.parent)
