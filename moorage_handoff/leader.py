"""Rank 0's thread that reads the orders, decides, and reports."""

from __future__ import annotations

import math
import os
import threading
import time
from typing import Any, Callable

from moorage_handoff.errors import PREEMPTED, SUPERSEDED, HandoffError, sentence, warn
from moorage_handoff.folders import Folders, Orders
from moorage_handoff.lanes import common_transport
from moorage_handoff.saves import Saves
from moorage_handoff.source import Source
from moorage_handoff.team import POLL_SECONDS, Message, Team

FENCE_SECONDS = 1.0
HOLD_SECONDS = 30.0
WARNING_SECONDS = 20.0
FIGURES = ("error", "sent_bytes", "pause_bytes", "rounds", "pause_seconds", "transport")


class Leader:
    def __init__(self, team: Team, folders: Folders, save_every: float) -> None:
        self.team, self.folders = team, folders
        self.orders = Orders()
        self.leaving = False
        self.progress: dict[int, int] = {}
        self.progressed_at = 0.0
        self.sizes: dict[int, int] = {}
        self.settled = threading.Event()  # rank 0 may exit: nobody is owed a word
        self._saves = Saves(folders.state) if folders.state else None
        self._save_every, self._saved_at = save_every, time.monotonic()
        self._sound: str | None = None  # the last save that was made or loaded here
        self._save_wanted = self._move_may_come = False
        self._warned_at = math.inf
        self._stepped: set[int] = set()
        self._done: set[tuple[str, int | None]] = set()
        self._status: dict[str, Any] = {}
        self._said: dict[str, Any] = {}
        self._read_at = self._fenced_at = -math.inf
        team.on_news = self._note

    def run(self) -> None:
        try:
            self._start()
        except Exception as error:
            self.settled.set()
            self.team.tell("refuse", why=sentence(error))
            return
        while True:
            try:
                self.team.listen()
                self.watch()
                self._act()
                gone = self.team.gone
                if 0 in gone and (self._status["word"] != "running" or gone - self._stepped):
                    self.settled.set()
            except Exception as error:  # the program must never be left waiting for a thread that died
                warn(sentence(error))
                self.team.tell("release")
                time.sleep(1)

    # Speaking and listening

    def say(self, word: str, move: int | None, *, surely: bool = False, **figures: Any) -> None:
        """Figures stay for as long as the move does. Unless `surely`, a failed write is tried again later."""
        if not self._status or move != self._status["move"]:
            self._status = {"move": move, "peers": [], **dict.fromkeys(FIGURES)}
        self._status.update(figures, word=word)
        self._write(surely=surely)

    def _write(self, *, surely: bool = False) -> None:
        status = {**self._status, "state_bytes": sum(self.sizes.values())}
        if self._status and status != self._said:
            try:
                self.folders.say(status)
                self._said = status
            except OSError:
                if surely:
                    raise

    def _note(self, rank: int, message: Message) -> None:
        if message["kind"] == "terminated":
            self.leaving = True
        elif message["kind"] == "size":
            self.sizes[rank] = message["bytes"]
        elif message["kind"] == "progress":
            self.progress[rank], self.progressed_at = message["bytes"], time.monotonic()
        elif message["kind"] == "stepped":
            self._stepped.add(rank)

    def read_orders(self) -> None:
        self._read_at = time.monotonic()
        self.orders = self.folders.orders() or self.orders

    def watch(self, *, fence: bool = True) -> None:
        """Called all the while, whatever the leader is waiting for."""
        now = time.monotonic()
        if self._status.get("word") == "running" and len(self._stepped) == self.team.size:
            self.say("confirmed", self._status["move"])
        if now - self._read_at < POLL_SECONDS * 0.8:
            return
        self.read_orders()
        self._write()
        if self._warned_at == math.inf and self.folders.warned():
            self._warned_at, self._save_wanted = now, True
        if self._warned_at < math.inf and self.orders.order in ("expect", "send"):
            self._move_may_come = True
        if fence and now - self._fenced_at > FENCE_SECONDS:
            self.check_fence()

    def check_fence(self) -> None:
        self._fenced_at = time.monotonic()
        if self.folders.superseded():
            warn("A later attempt has taken this one's place, so it stops without saving.")
            self.folders.set_busy(False)
            self.team.tell("die", code=SUPERSEDED)
            time.sleep(1)
            os._exit(SUPERSEDED)

    def meet(self, kind: str, check: Callable[[], None], **details: Any) -> int:
        """Sets every rank a task at one and the same boundary, and returns its step. Gather the answers."""
        deadline = time.monotonic() + HOLD_SECONDS

        def check_hold() -> None:
            check()
            if time.monotonic() > deadline and self.team.answers:
                raise HandoffError("A rank did not answer in time.")

        step = max(self.team.ask("hold", check_hold))
        self.team.post(kind, at=step, **details)
        return step

    # Starting

    def _start(self) -> None:
        self.team.assemble(self.folders)
        self.orders = self._first_orders()
        self.check_fence()
        order, move, before = self.orders.order, self.orders.move, self.folders.status()
        # The program may have been started again inside its job, as torchrun does.
        word = before.get("word") if move is not None and before.get("move") == move else None
        self.sizes = dict(enumerate(self.team.ask("measure", self.watch)))
        if order == "receive" and word not in ("running", "confirmed"):
            self._receive(self.orders)
            return
        while word == "handed_over" and self.orders.move == move and self.orders.order in ("send", "abort"):
            time.sleep(POLL_SECONDS)
            self.watch()
        self._load()
        if word in ("running", "confirmed"):
            self.say(word, move)
        elif word:
            self._done.add(("send", move))
            self.say("stayed", move, error="The program was started again.")
        self._begin()
        if not word:
            self.say("working", None)

    def _first_orders(self) -> Orders:
        """Without them it can't know that it isn't a destination."""
        for _ in range(200):
            if orders := self.folders.orders():
                return orders
            time.sleep(POLL_SECONDS)
        raise HandoffError(f"The orders in {self.folders.control} can't be read.")

    def _begin(self) -> None:
        self.team.ask("begin", self.watch, then_go=True)
        self._saved_at = time.monotonic()

    def _load(self) -> None:
        names = self._saves.newest_first() if self._saves else []
        for name in names:
            counts = self.team.ask("verify", self.watch, name=name)
            if counts[0] not in (0, self.team.size):
                raise HandoffError(
                    f"The save {name} is of {counts[0]} ranks, but this job has {self.team.size}."
                )
            if all(counts):
                self.team.ask("load", self.watch, name=name)
                self.sizes = dict(enumerate(self.team.ask("measure", self.watch)))
                self._sound = name
                return
            warn(f"The save {name} is damaged, and is passed over.")
        if names:
            raise HandoffError(
                f"Every save in {self.folders.state}/handoff is damaged; remove them to start afresh."
            )

    def _receive(self, orders: Orders) -> None:
        team, move = self.team, orders.move
        try:
            peers = team.ask("listen", self.watch, fabric=orders.fabric, secret=orders.secret, tls=orders.tls)
            self.say("ready", move, peers=peers)
            transport = common_transport(team.ask("receive", self.watch))
            deadline = time.monotonic() + 2 * orders.pause_seconds

            def check() -> None:
                self.watch()
                if team.gone:
                    raise HandoffError(f"Rank {min(team.gone)} has ended.")
                if time.monotonic() > deadline:
                    raise HandoffError("The source did not hand over in time.")

            team.ask("await_commit", check, only_leader=True)
            self.say("running", move, surely=True, transport=transport)
        except Exception as error:
            warn(f"The move failed, and this copy waits to be cancelled. {sentence(error)}")
            self.say("failed", move, error=sentence(error))
            team.tell("hang_up")
            while True:
                team.listen()
                self._write()
        self._begin()

    # Working

    def _act(self) -> None:
        orders, now = self.orders, time.monotonic()
        order, move = orders.order, orders.move
        if (order, move) not in self._done:
            self._done.add((order, move))
            if order == "send":
                Source(self, orders).run()
                return
            if order == "abort" and ("send", move) not in self._done:
                self._done.add(("send", move))
                self.say("stayed", move, error="The move was called off.")
            self._save_wanted |= order == "expect"
            self.leaving |= order == "leave"
        if order == "work" and self._status["word"] == "confirmed":
            self.say("working", None)
        if now - self._warned_at > WARNING_SECONDS and not self._move_may_come:
            self.leaving = True
        if self.leaving:
            self._leave()
        elif not self.team.gone:
            self._save_wanted |= now - self._saved_at > self._save_every
            self.save_if_wanted()

    def save_if_wanted(self) -> None:
        if self._save_wanted:
            self._save(then_go=True)

    def _leave(self) -> None:
        if not self.team.gone:
            self._save(then_go=False)
        self.settled.set()
        if self._saves or self.team.gone:
            self.team.tell("exit", code=PREEMPTED)
        else:
            self.meet("exit", self.watch, code=PREEMPTED)
        while True:
            self.team.listen()
            self.watch()

    def _save(self, *, then_go: bool) -> None:
        if not self._saves:
            return
        partial = None
        try:
            self.check_fence()
            partial = self._saves.begin()
            step = self.meet("save", self.watch, name=partial, then_go=then_go)
            self.team.gather(self.watch)
            self.check_fence()
            name = self._saves.publish(partial, step)
            self._saves.prune(self._sound)
            self._sound = name
        except (HandoffError, OSError) as error:
            if then_go:
                self.team.tell("resume")
            if not self.team.gone:
                warn(f"The state was not saved. {sentence(error)}")
            if partial:
                self._saves.discard(partial)
        self._save_wanted, self._saved_at = False, time.monotonic()
