"""What the state machine needs of a method. An app that brings one adds it to METHODS."""

from dataclasses import dataclass
from typing import Protocol

from federation.models import Cluster
from scheduling.models import Attempt, Move, Workload
from scheduling.moves.machine import Act, Side
from tenants.access import Actor

MOVING = Actor(rule="a move that has begun is carried through, or undone")


@dataclass(frozen=True, slots=True, kw_only=True)
class Wish:
    """A move that somebody wants."""

    actor: Actor
    trigger: Move.Trigger
    to: Cluster | None = None  # or wherever there is room
    why: str = ""


class Method(Protocol):
    """Each is called with the workload locked, and `move.source.workload` is that same object."""

    def takes(self, workload: Workload) -> bool: ...

    def begin(self, source: Attempt, wish: Wish) -> Move:
        """An unsaved move, with its destination chosen. Raises Refused when there is none."""

    def stops_first(self, move: Move) -> bool: ...

    def patience(self, move: Move) -> float | None:
        """The seconds that its present phase may take. None leaves that to the machine."""

    def sides(self, move: Move) -> tuple[Side, Side]:
        """The source and the destination. It also brings the move's figures up to date, unsaved."""

    def act(self, move: Move, act: Act) -> None: ...

    def show(self, move: Move) -> None:
        """The move has been saved in a new phase, which may be its last."""


METHODS: dict[str, Method] = {}
