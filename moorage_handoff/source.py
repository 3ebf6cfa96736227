"""The leader's part in sending the job away."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from moorage_handoff.errors import HandoffError, sentence
from moorage_handoff.folders import Orders
from moorage_handoff.lanes import common_transport

if TYPE_CHECKING:
    from moorage_handoff.leader import Leader

MOST_ROUNDS = 8
NEARLY_ALL = 0.9  # of the state, changed by one step: copying ahead is then useless
SHRINKS = 0.8  # a round helps if it sends less than this much of the last
FEW_BYTES = 2**18


class Source:
    def __init__(self, leader: Leader, orders: Orders) -> None:
        self._leader, self._team, self._orders = leader, leader.team, orders
        self._sent = self._rounds = 0
        self._paused_at: float | None = None

    def run(self) -> None:
        """Returns only if the job is to go on here."""
        try:
            self._copy_ahead()
            self._pause()
        except Exception as error:
            why = sentence(error)
        else:
            self._commit()
            why = "The destination did not take over."
        self._say("stayed", error=why)
        self._team.tell("release")

    def _say(self, word: str, **figures: Any) -> None:
        self._leader.say(word, self._orders.move, sent_bytes=self._sent, rounds=self._rounds, **figures)

    def _check(self) -> None:
        self._leader.watch()
        orders = self._leader.orders
        if (orders.order, orders.move) != ("send", self._orders.move):
            raise HandoffError("The move was called off.")
        if self._leader.leaving:
            raise HandoffError("The job was told to stop.")

    def _check_copy(self) -> None:
        self._check()
        self._sent = max(self._sent, sum(self._leader.progress.values()))
        self._say("copying")
        if time.monotonic() - self._leader.progressed_at > self._orders.pause_seconds:
            raise HandoffError(f"Nothing crossed the link for {self._orders.pause_seconds:g} s.")

    def _check_pause(self) -> None:
        self._check()
        if self._paused_at is None and self._team.answered_at:
            self._paused_at = min(self._team.answered_at.values())
        if self._paused_at and time.monotonic() - self._paused_at > self._orders.pause_seconds:
            raise HandoffError(
                f"The state did not cross within the {self._orders.pause_seconds:g} s allowed."
            )

    def _in_background(self, kind: str, **details: Any) -> list[Any]:
        self._leader.progressed_at = time.monotonic()
        return self._team.ask(kind, self._check_copy, **details)

    def _at_boundary(self, kind: str) -> list[Any]:
        self._leader.save_if_wanted()
        self._leader.meet(kind, self._check, then_go=True)
        return self._team.gather(self._check)

    def _copy_ahead(self) -> None:
        orders = self._orders
        self._leader.progress.clear()
        self._say("copying")
        if self._team.gone:
            raise HandoffError("The program has left its loop.")
        if not orders.peers:
            raise HandoffError("The destination gave no address.")
        transports = self._in_background("connect", peers=orders.peers, secret=orders.secret, tls=orders.tls)
        self._say("copying", transport=common_transport(transports))
        if sum(size for size, _ in self._at_boundary("look")) <= FEW_BYTES:
            self._in_background("announce")
            return
        sizes, changes = zip(*self._at_boundary("look"))
        self._leader.sizes = dict(enumerate(sizes))
        self._in_background("announce")
        if sum(changes) < NEARLY_ALL * sum(sizes):
            self._copy_in_rounds(floor=sum(changes))

    def _copy_in_rounds(self, floor: int) -> None:
        """No round can leave less to do than the `floor` that one step changes."""
        last = float("inf")
        while True:
            before = self._sent
            sent = sum(self._in_background("copy"))
            self._sent, self._rounds = before + sent, self._rounds + 1
            self._say("copying")
            if sent <= 1.5 * floor + FEW_BYTES or sent > SHRINKS * last or self._rounds == MOST_ROUNDS:
                return
            last = sent
            self._at_boundary("capture")

    def _pause(self) -> None:
        team = self._team
        self._leader.meet("pause", self._check)
        self._leader.sizes = dict(enumerate(team.gather(self._check_pause)))
        self._check_pause()
        team.post("finish")
        self._say("pausing")
        answers = team.gather(self._check_pause)
        self._paused_at = min(team.answered_at[rank] - waited for rank, (_, waited) in enumerate(answers))
        pause_bytes = sum(sent for sent, _ in answers)
        self._sent += pause_bytes
        self._leader.read_orders()
        self._check_pause()
        self._say("handed_over", surely=True, pause_bytes=pause_bytes)

    def _is_released(self) -> bool:
        self._leader.watch(fence=False)
        orders = self._leader.orders
        return orders.move != self._orders.move or orders.order not in ("send", "abort")

    def _commit(self) -> None:
        """The destination may be working from here on, and only Moorage can know that it isn't."""

        def check() -> None:
            if self._is_released():
                raise HandoffError

        with suppress(Exception):
            self._team.ask("commit", check, only_leader=True)
            self._say("handed_over", pause_seconds=round(time.monotonic() - (self._paused_at or 0), 6))
        while True:
            with suppress(Exception):
                if self._is_released():
                    break
            self._team.listen()
        self._leader.check_fence()
