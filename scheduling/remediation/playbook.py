"""What is done about an incident, one stage at a time."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Remedy(StrEnum):
    TELL_OWNER = "tell_owner"  # it is the application's doing, so the node stays in service
    ALERT = "alert"
    DRAIN = "drain"  # until the signal has gone
    RESET = "reset"
    POWER_CYCLE = "power_cycle"
    QUARANTINE = "quarantine"


class Stage(StrEnum):
    SUSPECTED = "suspected"
    OPEN = "open"
    DRAINING = "draining"
    EVACUATING = "evacuating"
    APPROVAL = "approval"
    RECOVERING = "recovering"
    CHECKING = "checking"
    QUARANTINED = "quarantined"
    RESOLVED = "resolved"


class Outcome(StrEnum):
    """Of the command to the BMC, or of the check job."""

    WAITING = "waiting"
    UNDER_WAY = "under_way"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


# In these, its node is out of service.
OUT = (Stage.DRAINING, Stage.EVACUATING, Stage.APPROVAL, Stage.RECOVERING, Stage.CHECKING, Stage.QUARANTINED)
DESTRUCTIVE = (Remedy.RESET, Remedy.POWER_CYCLE)
SWITCHED_OFF = "Its rule has been switched off."
MOST_REPAIRS = 2  # of one node in a day


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    stage: Stage
    remedy: Remedy
    present: bool = True
    over: bool = False  # the signal has stayed away for long enough
    switched_off: bool = False  # its rule
    obstacle: str = ""  # why the node may not be taken out now
    taken: bool = False  # a person has drained it, or taken it out of service
    drained: bool = False
    empty: bool = False
    has_bmc: bool = True
    repairs: int = 0  # earlier ones, within a day
    command: Outcome = Outcome.WAITING
    back: bool = False  # it is on, and its signal has been read since the command
    halted: bool = False  # by a power emergency, so no job could start on it
    check: Outcome = Outcome.WAITING
    why: str = ""  # the command or the check failed
    overdue: bool = False
    in_repair: bool = True


class Turn(NamedTuple):
    stage: Stage
    note: str


def _open(facts: Facts) -> Turn:
    if facts.over or facts.switched_off:
        return Turn(Stage.RESOLVED, "The signal has gone." if facts.over else SWITCHED_OFF)
    if facts.remedy in (Remedy.TELL_OWNER, Remedy.ALERT) or not facts.present:
        return Turn(Stage.OPEN, "The node stays in service.")
    if facts.taken:
        return Turn(Stage.OPEN, "A person has taken the node out, so Moorage leaves it alone.")
    return Turn(Stage.OPEN, facts.obstacle) if facts.obstacle else Turn(Stage.DRAINING, "Draining the node.")


def _evacuating(facts: Facts) -> Turn:
    if facts.remedy == Remedy.DRAIN and facts.over and not facts.empty:
        return Turn(Stage.RESOLVED, "The signal went before its work had left.")
    if not facts.empty:
        return Turn(Stage.EVACUATING, "Moving its work, or waiting for it to end.")
    if facts.remedy == Remedy.DRAIN:
        return Turn(Stage.RECOVERING, "Waiting for the signal to go.")
    if facts.remedy == Remedy.QUARANTINE:
        return Turn(Stage.QUARANTINED, "Its rule says that it needs a person.")
    if not facts.has_bmc:
        return Turn(Stage.QUARANTINED, "It has no BMC to command.")
    if facts.repairs >= MOST_REPAIRS:
        return Turn(Stage.QUARANTINED, f"It has been repaired {facts.repairs} times in a day.")
    return Turn(Stage.APPROVAL, "Waiting for the command to be approved and carried out.")


def _approval(facts: Facts) -> Turn:
    if facts.command == Outcome.SUCCEEDED:
        return Turn(Stage.RECOVERING, "Waiting for it to come back.")
    if facts.command == Outcome.FAILED:
        return Turn(Stage.QUARANTINED, facts.why)
    if facts.command == Outcome.WAITING and not (facts.empty and facts.drained):
        return Turn(Stage.DRAINING, "It was resumed meanwhile, so it is drained again first.")
    return Turn(Stage.APPROVAL, "Waiting for the command to be approved and carried out.")


def _recovering(facts: Facts) -> Turn:
    if facts.remedy == Remedy.DRAIN:
        well, waiting = facts.over, "Waiting for the signal to go."
    else:
        well, waiting = facts.back and not facts.present, "Waiting for it to come back."
    if well and facts.halted:
        return Turn(Stage.RECOVERING, "Its check waits for the power emergency to end.")
    if well:
        return Turn(Stage.CHECKING, "Running the check job.")
    if facts.overdue and facts.remedy != Remedy.DRAIN:
        return Turn(Stage.QUARANTINED, "The fault is still there." if facts.back else "It did not come back.")
    return Turn(Stage.RECOVERING, waiting)


def _checking(facts: Facts) -> Turn:
    if facts.present:
        return Turn(Stage.QUARANTINED, "The fault came back during the check.")
    if facts.check == Outcome.SUCCEEDED:
        return Turn(Stage.RESOLVED, facts.why or "It passed its check, and is back in service.")
    if facts.check == Outcome.FAILED or facts.overdue:
        return Turn(Stage.QUARANTINED, facts.why or "Its check did not end in time.")
    return Turn(Stage.CHECKING, "Running the check job.")


def turn(facts: Facts) -> Turn | None:
    """None leaves it as it is."""
    if facts.stage == Stage.OPEN:
        return _open(facts)
    if facts.stage == Stage.QUARANTINED:
        return None if facts.in_repair else Turn(Stage.RESOLVED, "Staff have taken it out of repair.")
    if facts.stage not in OUT:
        return None
    if facts.taken and not (facts.stage == Stage.APPROVAL and facts.command != Outcome.WAITING):
        return Turn(Stage.OPEN, "A person has taken the node out, so Moorage leaves it alone.")
    if facts.switched_off and facts.command == Outcome.WAITING:
        return Turn(Stage.RESOLVED, SWITCHED_OFF)
    if facts.stage == Stage.DRAINING:
        return Turn(Stage.EVACUATING, "Moving its work, or waiting for it to end.") if facts.drained else None
    stages = {Stage.EVACUATING: _evacuating, Stage.APPROVAL: _approval, Stage.RECOVERING: _recovering}
    return stages.get(facts.stage, _checking)(facts)
