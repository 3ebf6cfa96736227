"""An idle node's way to being powered down, and back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from scheduling.power.watts import Key

TO_OBEY_SECONDS = 600  # for a BMC's command to show, or a resumed node to come up
REST_SECONDS = 24 * 3600


class Stage(StrEnum):
    BUSY = "busy"  # or otherwise in no state to sleep
    IDLE = "idle"
    DRAINING = "draining"
    STOPPING = "stopping"
    ASLEEP = "asleep"
    WAKING = "waking"
    BOOTING = "booting"
    RESUMING = "resuming"
    UNWOKEN = "unwoken"
    SLEEPLESS = "sleepless"  # it didn't shut down, and is left alone for a day


COMING = (Stage.WAKING, Stage.BOOTING, Stage.RESUMING)
DOZING = (Stage.DRAINING, Stage.STOPPING, Stage.ASLEEP)


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    idle_seconds: float | None = None  # None keeps every node awake
    keep_awake: int = 0
    boot_seconds: float = 300


@dataclass(frozen=True, slots=True, kw_only=True)
class Sleeper:
    key: Key
    stage: Stage = Stage.BUSY
    since: float = 0
    empty: bool = True
    ours: bool = True  # nothing but power holds it, and no person has drained it
    able: bool = True  # its BMC answers, and only Moorage's partitions have it
    barred: bool = False  # by a budget or an emergency
    up: bool = True
    answers: bool = True  # as far as Slurm knows
    shut: bool = False  # seen to be drained before its jobs were last listed
    on: bool | None = None  # by a reading that began after the stage did
    unsent: bool = False  # its last command can still be withdrawn
    refused: bool = False  # its last command failed
    was_missed: bool = False  # Slurm noticed that it was gone, so it will notice that it is back


@dataclass(frozen=True, slots=True)
class Turn:
    key: Key
    stage: Stage
    reason: str = ""


def _next(node: Sleeper, rules: Rules, now: float, *, wanted: bool) -> tuple[Stage, str] | None:
    age, off = now - node.since, rules.idle_seconds is None
    late, free = age > TO_OBEY_SECONDS, node.empty and node.ours and node.able and not off
    match node.stage:
        case Stage.BUSY if free and (node.up or node.barred):
            return Stage.IDLE, ""
        case Stage.IDLE if not (free and (node.up or node.barred)):
            return Stage.BUSY, ""
        case Stage.DRAINING if wanted or not free:
            return Stage.BUSY, ""
        case Stage.DRAINING if node.shut:
            return Stage.STOPPING, "It is idle."
        case Stage.STOPPING if node.unsent and (late or node.up or not (node.empty and node.ours)):
            return Stage.BUSY, ""
        case Stage.STOPPING if node.on is False:
            return Stage.ASLEEP, ""
        case Stage.STOPPING if node.on and (node.refused or late):
            return Stage.SLEEPLESS, "It did not shut down."
        case Stage.STOPPING if late:
            return Stage.UNWOKEN, "Its BMC hasn't said whether it shut down."
        case Stage.ASLEEP | Stage.WAKING | Stage.UNWOKEN if node.on:
            return Stage.BOOTING, ""
        case Stage.ASLEEP if node.ours and (off or (wanted and not node.barred)):
            return Stage.WAKING, "Sleep is turned off." if off else "It is needed."
        case Stage.WAKING if node.refused or late:
            return Stage.UNWOKEN, "Its BMC did not power it on."
        case Stage.BOOTING if node.on is False:
            return Stage.UNWOKEN, "It went off again while it was starting."
        case Stage.BOOTING if age >= rules.boot_seconds or (node.was_missed and node.answers):
            return Stage.RESUMING, ""
        case Stage.RESUMING if node.up or not node.ours or (node.barred and node.answers):
            return Stage.BUSY, ""
        case Stage.RESUMING if late:
            return Stage.BUSY, "It is on, but Slurm can't use it."
        case Stage.SLEEPLESS if off or age > REST_SECONDS:
            return Stage.BUSY, ""
    return None


def turns(pool: Sequence[Sleeper], rules: Rules, wanted: Collection[Key], now: float) -> list[Turn]:
    """For the nodes of one pool, of which `keep_awake` stay idle and ready."""
    ready = [n for n in pool if n.stage in (Stage.IDLE, *COMING) and not n.barred and n.key not in wanted]
    spare = len(ready) - rules.keep_awake
    dozing = [n for n in pool if n.stage in DOZING and n.ours and not n.barred and n.key not in wanted]
    dozing.sort(key=lambda node: DOZING.index(node.stage))
    newly_idle = sum(n.stage == Stage.BUSY and n.empty and n.up and n.key not in wanted for n in pool)
    needed = {*wanted, *(node.key for node in dozing[: max(0, -spare - newly_idle)])}
    found = []
    for node in sorted(pool, key=lambda node: (node.since, node.key)):
        if step := _next(node, rules, now, wanted=node.key in needed):
            found.append(Turn(node.key, *step))
        elif node.stage == Stage.IDLE and node.key not in needed and (node.barred or spare > 0):
            assert rules.idle_seconds is not None
            if now - node.since >= rules.idle_seconds:
                found.append(Turn(node.key, Stage.DRAINING))
                spare -= not node.barred
    return found
