"""A move's way through its phases, for the pages that show it."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from itertools import pairwise

from scheduling.models import Move
from scheduling.moves.machine import FORWARD, Phase
from scheduling.moves.methods import METHODS


class Standing(StrEnum):
    PASSED = "passed"
    CURRENT = "current"
    STOPPED = "stopped"  # the move was given up here
    AHEAD = "ahead"


@dataclass(frozen=True, slots=True)
class Stage:
    phase: Phase
    standing: Standing
    seconds: float | None  # unknown until it is over, and for one that passed between two looks


def phases_seen(move: Move) -> list[tuple[Phase, datetime]]:
    return [(Phase(phase), datetime.fromisoformat(at)) for phase, at in move.phases]


def _needless(move: Move) -> set[Phase]:
    if METHODS[move.method].stops_first(move):
        return {Phase.COPY, Phase.CONFIRM, Phase.RELEASE}
    return {Phase.COPY, Phase.PAUSE} if move.method == Move.Method.REPLACE else set()


def stages_of(move: Move) -> list[Stage]:
    """Each phase that its method has, in order."""
    seen = phases_seen(move)
    seconds: dict[Phase, float] = defaultdict(float)
    for (phase, began), (_, ended) in pairwise(seen):
        seconds[phase] += (ended - began).total_seconds()
    if move.pause_seconds is not None:
        seconds.setdefault(Phase.PAUSE, move.pause_seconds)  # most are too short to be seen
    reached = max((FORWARD.index(phase) for phase, _ in seen if phase in FORWARD), default=0)
    last = {Phase.DONE: Standing.PASSED, Phase.UNDO: Standing.STOPPED, Phase.FAILED: Standing.STOPPED}
    needless = _needless(move)
    stages = []
    for position, phase in enumerate(FORWARD):
        if position < reached or move.phase == Phase.DONE:
            standing = Standing.PASSED
        elif position == reached:
            standing = last.get(Phase(move.phase), Standing.CURRENT)
        else:
            standing = Standing.AHEAD
        if phase not in needless or standing in (Standing.CURRENT, Standing.STOPPED):
            stages.append(Stage(phase, standing, seconds.get(phase)))
    return stages
