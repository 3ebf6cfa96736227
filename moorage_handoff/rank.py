"""What each process does when the leader says so. Only the program's own thread touches its objects, and only
at a boundary; other threads do no more than read the memory of blocks."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Callable

from moorage_handoff.capturing import Capture
from moorage_handoff.errors import LEADERLESS, HandoffError, sentence, warn
from moorage_handoff.folders import Folders
from moorage_handoff.receiving import Receiver
from moorage_handoff.saves import Saves
from moorage_handoff.sending import Sender
from moorage_handoff.team import Message

IN_BACKGROUND = ("connect", "announce", "copy")


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    ctypes.CDLL(None).fflush(None)


class Rank:
    def __init__(
        self, objects: dict[str, Any], folders: Folders, number: int, world_size: int, shadow: bool | None
    ) -> None:
        self.step = 0
        self.inbox: SimpleQueue[Message] = SimpleQueue()
        self.tell: Callable[[Message], None]
        self._objects, self._folders, self._shadow = objects, folders, shadow
        self._number, self._world_size, self._pid = number, world_size, os.getpid()
        self._changed = threading.Condition(threading.Lock())
        self._limit: int | None = 0  # the boundary that it may not pass
        self._task: Message | None = None  # what to do there
        self._bound = True  # another copy may be the one to go on, so only the leader can release it
        self._finished = self._exiting = self._terminated = self._guarded = self._orphaned = False
        self._former_handler: Any = None
        self._sender: Sender | None = None
        self._receiver: Receiver | None = None
        self._worker: threading.Thread | None = None
        self._paused_at = 0.0
        self._first_step = self._measure_at = 0

    def start(self, tell: Callable[[Message], None]) -> None:
        """Returns when the state is restored and this copy is the one to work."""
        self.tell = tell
        threading.Thread(target=self._listen, name="handoff-rank", daemon=True).start()
        self._attend()
        self._first_step, self._measure_at = self.step, self.step + 1

    def boundary(self) -> None:
        if self.step + 1 == self._measure_at:
            self._report_size()
        with self._changed:
            self.step += 1
            if self._limit is None:
                return
        self._attend()

    def finish(self, *, completed: bool) -> None:
        if self._finished or os.getpid() != self._pid:
            return
        self._finished = True
        self._guard(False)
        if completed:
            self.tell({"kind": "stepped"})
        self.tell({"kind": "gone"})
        self._drop_sender()
        if self._worker:  # a thread that is inside PyTorch when Python exits aborts the process
            self._worker.join(2)

    def _report_size(self) -> None:
        """Ever more rarely. An optimiser's state appears in the first steps."""
        self._measure_at += 3 * (self._measure_at - self._first_step)
        self.tell({"kind": "stepped"})
        try:
            self.tell({"kind": "size", "bytes": self._do_measure()})
        except Exception as error:
            warn(f"The state can be neither moved nor saved. {sentence(error)}")

    def _attend(self) -> None:
        while True:
            with self._changed:
                while self._held() and self._task is None:
                    self._changed.wait()
                if not self._held():
                    break
                task, self._task = self._task, None
                assert task
                if task.get("then_go"):
                    self._limit = None
            self._answer(task)
        self._guard(True)

    def _held(self) -> bool:
        return self._limit is not None and self.step >= self._limit

    def _answer(self, task: Message) -> None:
        details = {name: task[name] for name in task.keys() - {"kind", "question", "at", "then_go"}}
        answer = {"kind": "answer", "question": task.get("question")}
        try:
            answer["value"] = getattr(self, f"_do_{task['kind']}")(**details)
        except Exception as error:
            if task["kind"] == "refuse":
                raise
            where = f"Rank {self._number}: " if self._world_size > 1 else ""
            answer["error"] = where + sentence(error)
        self.tell(answer)

    # The thread that hears the leader. It never waits for the program.

    def _listen(self) -> None:
        while True:
            message = self.inbox.get()
            kind = message["kind"]
            if kind in IN_BACKGROUND:
                if kind == "connect":
                    self._sender = Sender(self._world_size, self._shadow, self._report_progress)
                self._worker = threading.Thread(target=self._answer, args=(message,), daemon=True)
                self._worker.start()
            elif kind == "terminated":
                self.tell(message)
            elif kind == "hold":
                self._hold(message)
            elif kind == "hang_up":
                if self._receiver:
                    self._receiver.stop()
            elif kind == "die":
                os._exit(message["code"])
            elif kind == "gone" and self._bound:
                warn("Rank 0 is gone, so this rank can't know whether it may go on.")
                os._exit(LEADERLESS)
            elif kind in ("resume", "release", "gone"):
                if kind != "resume":
                    self._drop_sender()
                self._release(leaderless=kind == "gone")
            else:
                self._assign(message)

    def _hold(self, message: Message) -> None:
        """No rank passes its next boundary until the furthest is known, which all can then reach."""
        with self._changed:
            self._limit, self._task = self.step + 1, None
            answer = {"kind": "answer", "question": message["question"], "value": self._limit}
        self.tell(answer)

    def _assign(self, task: Message) -> None:
        with self._changed:
            self._limit = task.get("at", self.step + 1 if self._limit is None else self._limit)
            self._task = task
            self._changed.notify()

    def _release(self, *, leaderless: bool) -> None:
        with self._changed:
            if leaderless and self._task and self._task["kind"] == "exit":
                return
            self._limit, self._task, self._bound = None, None, False
            self._changed.notify()
        if leaderless:
            self._orphaned = True
            if self._terminated and not (self._finished or self._exiting):
                os.kill(self._pid, signal.SIGTERM)

    def _drop_sender(self) -> None:
        """Its sockets close once no thread uses them, so that none writes to a reused descriptor."""
        sender, self._sender = self._sender, None
        if sender:
            sender.stop()

    def _report_progress(self, sent: int) -> None:
        self.tell({"kind": "progress", "bytes": sent})

    # SIGTERM

    def _guard(self, on: bool) -> None:
        """While it is on, SIGTERM makes the job save."""
        if on == self._guarded or not self._folders.state:
            return
        if threading.current_thread() is not threading.main_thread():
            return
        self._guarded = on
        if on:
            former = signal.signal(signal.SIGTERM, self._on_sigterm)
            self._former_handler = self._former_handler or former
        if self._number == 0:
            self._folders.set_busy(on)
        if not on and not self._exiting:  # a second SIGTERM must not change the exit code
            signal.signal(signal.SIGTERM, (self._finished and self._former_handler) or signal.SIG_DFL)

    def _on_sigterm(self, number: int, frame: object) -> None:
        if self._orphaned or os.getpid() != self._pid:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        self._terminated = True
        self.inbox.put({"kind": "terminated"})

    # The tasks

    @property
    def _saves(self) -> Saves:
        assert self._folders.state
        return Saves(self._folders.state)

    @property
    def _stream(self) -> Sender:
        sender = self._sender
        if sender is None:
            raise HandoffError("The move was called off.")
        return sender

    def _do_measure(self) -> int:
        return Capture(self._objects).size

    def _do_refuse(self, why: str) -> None:
        self._bound = False
        raise HandoffError(why)

    def _do_exit(self, code: int) -> None:
        self._exiting = True
        self._guard(False)
        raise SystemExit(code)

    def _do_verify(self, name: str) -> int:
        return self._saves.ranks_in(name, self._number)

    def _do_load(self, name: str) -> None:
        self._resume_at(self._saves.load(name, self._number, self._objects))

    def _do_save(self, name: str) -> None:
        _flush()
        self._saves.write(name, self._number, self._world_size, Capture(self._objects), self.step)

    def _resume_at(self, step: int) -> None:
        with self._changed:
            self.step = step

    def _do_listen(self, fabric: list[str], secret: str, tls: str | None) -> tuple[str, int]:
        self._receiver = Receiver(self._objects, fabric, secret, tls)
        return self._receiver.address

    def _do_receive(self) -> str:
        assert self._receiver
        self._resume_at(self._receiver.receive(self._world_size))
        return self._receiver.transport

    def _do_await_commit(self) -> None:
        assert self._receiver
        self._receiver.await_commit()

    def _do_begin(self) -> None:
        self._bound = False
        self._guard(True)
        receiver, self._receiver = self._receiver, None
        if receiver:
            if self._number == 0:
                receiver.acknowledge()
            receiver.close()

    def _do_connect(self, peers: list[tuple[str, int]], secret: str, tls: str | None) -> str | None:
        # If the counts differ, rank 0 alone connects, so that the destination learns of it.
        if self._number == 0 or len(peers) == self._world_size:
            return self._stream.connect(*peers[self._number], secret, tls)
        return None

    def _do_look(self) -> tuple[int, int]:
        capture = Capture(self._objects)
        return capture.size, self._stream.look(capture)

    def _do_capture(self) -> int:
        capture = self._stream.capture = Capture(self._objects)
        return capture.size

    def _do_announce(self) -> None:
        self._stream.announce()

    def _do_copy(self) -> int:
        return self._stream.copy()

    def _do_pause(self) -> int:
        self._paused_at = time.monotonic()
        with self._changed:
            if not self._held() or self._terminated:
                raise HandoffError("The job was told to stop.")
            self._bound = True
        self._guard(False)
        _flush()
        return self._do_capture()

    def _do_finish(self) -> tuple[int, float]:
        return self._stream.finish(self.step), time.monotonic() - self._paused_at

    def _do_commit(self) -> None:
        self._stream.commit()
