"""Stands in the batch script's place. It runs the program, reads the orders, and reports."""

from __future__ import annotations

import math
import signal
import time
from contextlib import suppress

from moorage_handoff.errors import SUPERSEDED, HandoffError
from moorage_handoff.folders import Folders, Orders
from moorage_live.errors import LiveError, warn
from moorage_live.keeper.wire import PASSED_ON
from moorage_live.program import GONE, Kept, Plain, find_program
from moorage_live.receiving import Receiver
from moorage_live.sending import CALLED_OFF, Sender
from moorage_live.status import Status

POLL_SECONDS = 0.25
FENCE_SECONDS = 1.0
MEASURE_SECONDS = 30.0
ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Over(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Supervisor:
    def __init__(self, program: Kept | Plain, signals: list[int]) -> None:
        self._program, self._signals = program, signals
        self._folders = Folders()
        self._status = Status(self._folders, program.abilities)
        self._orders = Orders()
        self._sender: Sender | None = None
        self._answered: set[int | None] = set()
        self._fenced_at = self._measured_at = -math.inf

    def run(self, argv: list[str]) -> int:
        try:
            self._begin(argv)
            while self._program.status is None:
                self._work()
            if self._sender and self._sender.call_off(GONE):
                self._sender.join(5)
            return self._program.status
        except Over as over:
            return over.status
        finally:
            self._program.kill()
            self._program.drain()

    def _begin(self, argv: list[str]) -> None:
        orders, before = self._first_orders(), self._folders.status()
        # Slurm may have started the job again.
        word = before.get("word") if orders.move is not None and before.get("move") == orders.move else None
        if orders.order == "receive":
            self._receive(orders, again=word in ("running", "confirmed"))
            return
        while word == "handed_over" and self._orders.move == orders.move:
            if self._orders.order not in ("send", "abort"):
                break
            self._idle()
        self._program.start(argv)
        self._measured_at = time.monotonic() + 2 - MEASURE_SECONDS
        if word:
            self._answered.add(orders.move)
            self._status.say("stayed", orders.move, error="The program was started again.")
        else:
            self._status.say("working", None)

    def _first_orders(self) -> Orders:
        """Without them it can't know that it isn't a destination."""
        for _ in range(40):
            if orders := self._folders.orders():
                self._orders = orders
                self._check_fence()
                return orders
            time.sleep(POLL_SECONDS)
        raise LiveError(f"The orders in {self._folders.control} can't be read.")

    def _receive(self, orders: Orders, *, again: bool) -> None:
        if isinstance(self._program, Kept) and not again:
            receiver = Receiver(self._program, self._status, self._folders, orders)
            receiver.start()
            while receiver.is_alive():
                self._pass_signals_on() if receiver.took_over else self._end_if_told()
                self._watch()
            if receiver.took_over:
                return
        else:
            why = self._program.abilities["why_not"] or "The destination's job was started again."
            self._status.say("failed", orders.move, error=why)
        while self._orders.order != "work":
            self._idle()
        raise Over(1)

    def _watch(self) -> None:
        time.sleep(POLL_SECONDS)
        self._orders = self._folders.orders() or self._orders
        self._status.write()
        # A source that has handed over is superseded as a matter of course, and waits to be cancelled.
        if self._status.word != "handed_over" and time.monotonic() - self._fenced_at > FENCE_SECONDS:
            self._check_fence()

    def _check_fence(self) -> None:
        self._fenced_at = time.monotonic()
        if self._folders.superseded():
            warn("A later attempt has taken this one's place, so it stops.")
            raise Over(SUPERSEDED)

    def _idle(self) -> None:
        self._end_if_told()
        self._watch()

    def _end_if_told(self) -> None:
        while self._signals:
            if (number := self._signals.pop(0)) in ENDING:
                raise Over(-number)

    def _pass_signals_on(self) -> None:
        while self._signals:
            number = self._signals.pop(0)
            if number in ENDING and self._sender and not self._sender.call_off("The job was told to stop."):
                raise Over(-number)  # it must not wake, even to handle the signal
            self._program.signal(number)

    def _work(self) -> None:
        self._watch()
        self._pass_signals_on()
        orders, program = self._orders, self._program
        if self._sender and self._sender.is_alive():
            if self._status.word == "handed_over" and orders.order == "work":
                self._check_fence()
            self._sender.watch(orders)
        elif orders.order in ("send", "abort") and orders.move not in self._answered:
            self._answered.add(orders.move)
            if orders.order == "send" and isinstance(program, Kept):
                self._sender = Sender(program, self._status, self._folders, orders)
                self._sender.start()
            else:
                why = program.abilities["why_not"] if orders.order == "send" else CALLED_OFF
                self._status.say("stayed", orders.move, error=why)
        elif orders.order == "work" and self._status.word == "confirmed":
            self._status.say("working", None)
        elif isinstance(program, Kept) and time.monotonic() - self._measured_at > MEASURE_SECONDS:
            self._measured_at = time.monotonic()
            with suppress(OSError):  # coarsely, since each change is a write to the database
                self._status.note(state_bytes=int(float(f"{program.processes.size():.2g}")))


def main(argv: list[str]) -> int:
    if not argv:
        warn("Usage: python3 -m moorage_live COMMAND [ARGUMENT...]")
        return 2
    signals: list[int] = []
    for number in PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))
    try:
        status = Supervisor(find_program(), signals).run(argv)
    except HandoffError as error:
        warn(str(error))
        return 127
    if status < 0:  # Slurm records the signal that ended a job
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status if status >= 0 else 128 - status
