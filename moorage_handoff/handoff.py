"""What a program calls."""

from __future__ import annotations

import atexit
import itertools
import os
import threading
from typing import Any, Iterator

from moorage_handoff.blocks import is_buffer
from moorage_handoff.capturing import SCALARS, Capture
from moorage_handoff.errors import HandoffError
from moorage_handoff.folders import Folders
from moorage_handoff.leader import Leader
from moorage_handoff.rank import Rank
from moorage_handoff.team import Team, join

SAVE_SECONDS = 600.0
SETTLE_SECONDS = 60.0


def _place_in_job() -> tuple[int, int]:
    for rank, size in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if os.environ.get(rank) and os.environ.get(size):
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


class Handoff:
    """Register, by keyword, all that changes from step to step. The global random generators come along.

    handoff = Handoff(model=model, optimizer=optimizer)
    for step in handoff.steps(1000):
        ...
    """

    def __init__(self, /, **objects: Any) -> None:
        for name, value in objects.items():
            fixed = type(value) in SCALARS or type(value) is frozenset
            if fixed or (is_buffer(value) and memoryview(value).readonly):
                raise HandoffError(f"{name} can't be changed in place; put it in a dict, and register that.")
        self._objects = objects
        self._save_every = SAVE_SECONDS
        self._number, self._world_size = _place_in_job()
        self._shadow: bool | None = None
        self._rank: Rank | None = None
        self._leader: Leader | None = None
        self._restored = self._closed = False
        self._pid = os.getpid()
        self._step = 0

    def configure(
        self,
        *,
        save_every: float | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        shadow: bool | None = None,
    ) -> Handoff:
        """`save_every` is in seconds. `shadow` says whether a move may keep a second copy of the state in
        memory, which shortens the pause; by default it does if there is room."""
        if self._restored:
            raise HandoffError("Call configure() before steps() or restore().")
        if save_every is not None and not save_every > 0:
            raise HandoffError("save_every must be a positive number of seconds, or math.inf for never.")
        self._save_every = save_every or self._save_every
        self._number = self._number if rank is None else rank
        self._world_size = self._world_size if world_size is None else world_size
        self._shadow = self._shadow if shadow is None else shadow
        return self

    @property
    def step(self) -> int:
        """How many steps are done, here and wherever the job ran before."""
        return self._step

    def steps(self, total: int | None = None) -> Iterator[int]:
        """Restores, then yields the numbers of the steps that are left, with a boundary between each two."""
        if self._closed:
            raise HandoffError("A job has one loop of steps; count epochs within it.")
        first = self.restore()
        try:
            for step in itertools.count(first) if total is None else range(first, total):
                if step > first:
                    self.boundary()
                yield step
            self._step = max(first, total or 0)
            self.close()
        finally:
            self._close(completed=False)  # a break, or an exception: they look the same from here

    def restore(self) -> int:
        """Takes the state from a move's source, or else from the last save, and returns the next step."""
        if self._restored:
            return self._step
        if not 0 <= self._number < self._world_size:
            raise HandoffError(f"There is no rank {self._number} among {self._world_size}.")
        folders = Folders()
        self._restored, self._pid = True, os.getpid()
        if not (folders.control or folders.state):
            Capture(self._objects)  # so that what can't be handed off is found before the job is submitted
            return 0
        rank = Rank(self._objects, folders, self._number, self._world_size, self._shadow)
        if self._number == 0:
            team = Team(self._world_size, rank.inbox.put)
            self._leader = Leader(team, folders, self._save_every)
            threading.Thread(target=self._leader.run, name="handoff-leader", daemon=True).start()
            rank.start(team.hear)
        else:
            rank.start(join(folders, self._number, rank.inbox.put))
        self._rank, self._step = rank, rank.step
        atexit.register(self._close, completed=False)
        return self._step

    def boundary(self) -> None:
        """Ends a step. The job may be saved here, or leave: then this call doesn't return."""
        if not self._restored or self._closed:
            raise HandoffError("Call boundary() after restore(), and before close().")
        self._step += 1
        if self._rank:
            self._rank.boundary()

    def close(self) -> None:
        """Says that the loop has ended well. From here on, the job is neither moved nor saved."""
        self._close(completed=True)

    def _close(self, *, completed: bool) -> None:
        if self._closed or os.getpid() != self._pid:
            return
        self._closed = True
        if self._rank:
            self._rank.finish(completed=completed)
        if self._leader:
            self._leader.settled.wait(SETTLE_SECONDS)
