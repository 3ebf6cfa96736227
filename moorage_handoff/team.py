"""How the leader reaches every rank: over sockets of its own, never through the program's collectives."""

from __future__ import annotations

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Callable, Dict

from moorage_handoff.channel import Channel, Door
from moorage_handoff.errors import HandoffError, LinkError
from moorage_handoff.folders import Folders, write_atomically

Message = Dict[str, Any]
JOIN_SECONDS = 900
POLL_SECONDS = 0.025


def _meeting_place(folders: Folders) -> Path:
    folder = folders.control or folders.state
    assert folder
    return folder / f".ranks-{folders.token or os.environ.get('SLURM_JOB_ID', '0')}.json"


def _relay(channel: Channel, deliver: Callable[[Message], None]) -> None:
    def relay() -> None:
        with suppress(LinkError):
            while True:
                deliver(channel.receive())
        deliver({"kind": "gone"})

    threading.Thread(target=relay, daemon=True).start()


def join(folders: Folders, rank: int, deliver: Callable[[Message], None]) -> Callable[[Message], None]:
    """Returns the way to write to the leader."""
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        try:
            os.listdir(_meeting_place(folders).parent)  # NFS would remember that the file wasn't there
            place = json.loads(_meeting_place(folders).read_text())
            host = place["host"] or ("127.0.0.1" if place["node"] == socket.gethostname() else place["node"])
            channel = Channel.connect(host, place["port"], bytes.fromhex(place["secret"]))
            channel.send({"rank": rank})
            break
        except (OSError, ValueError, LinkError) as error:  # not there yet, or left by an earlier run
            if time.monotonic() > deadline:
                raise HandoffError(f"Rank {rank} could not reach rank 0: {error}") from error
            time.sleep(2 * POLL_SECONDS)
    _relay(channel, deliver)
    lock = threading.Lock()

    def send(message: Message) -> None:
        with lock, suppress(LinkError):
            channel.send(message)

    return send


class Team:
    """Only the leader's thread uses it, apart from `hear`."""

    def __init__(self, size: int, deliver: Callable[[Message], None]) -> None:
        self.size = size
        self.on_news: Callable[[int, Message], None] = lambda rank, message: None
        self.gone: set[int] = set()  # or out of their loop
        self.answers: dict[int, Any] = {}
        self.answered_at: dict[int, float] = {}
        self._senders = {0: deliver}
        self._inbox: SimpleQueue[tuple[int, Message]] = SimpleQueue()
        self._question, self._asked, self._error = 0, 0, ""

    def assemble(self, folders: Folders) -> None:
        if self.size == 1:
            return
        env, secret, place = os.environ.get, os.urandom(32), _meeting_place(folders)
        one_node = env("LOCAL_WORLD_SIZE") == str(self.size)
        host = "127.0.0.1" if one_node else env("MOORAGE_RUNNER_HOST", "")
        door, deadline = Door(host, secret), time.monotonic() + JOIN_SECONDS
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            found_at = {"host": host, "node": socket.gethostname(), "port": door.port, "secret": secret.hex()}
            write_atomically(place, json.dumps(found_at), 0o600)
            while len(self._senders) < self.size:
                channel, hello = door.next(max(deadline - time.monotonic(), 0))
                self._enrol(hello["rank"], channel)
        except Empty:
            raise HandoffError(
                f"Only {len(self._senders)} of {self.size} ranks called the handoff; all must, "
                "or set rank and world_size with configure()."
            ) from None
        finally:
            door.close()
            place.unlink(missing_ok=True)

    def _enrol(self, rank: int, channel: Channel) -> None:
        if rank in self._senders or not 0 < rank < self.size:
            raise HandoffError(
                f"A process says that it is rank {rank}, which is taken or beyond {self.size}."
            )
        self._senders[rank] = channel.send
        _relay(channel, lambda message: self.hear(message, rank))

    def hear(self, message: Message, rank: int = 0) -> None:
        self._inbox.put((rank, message))

    def tell(self, kind: str, **details: Any) -> None:
        """Rank 0 comes last, since what it is told may end this process."""
        for rank in sorted(self._senders, reverse=True):
            with suppress(LinkError):
                self._senders[rank]({"kind": kind, **details})

    def post(self, kind: str, *, only_leader: bool = False, **details: Any) -> None:
        self._question += 1
        self._asked = 1 if only_leader else self.size
        self.answers, self.answered_at, self._error = {}, {}, ""
        if only_leader:
            self._senders[0]({"kind": kind, "question": self._question, **details})
        else:
            self.tell(kind, question=self._question, **details)

    def gather(self, check: Callable[[], None]) -> list[Any]:
        """The answers by rank. `check` is called all the while, and may raise."""
        while len(self.answers) < self._asked:
            if self._error:
                raise HandoffError(self._error)
            if missing := [rank for rank in self.gone if rank < self._asked and rank not in self.answers]:
                raise HandoffError(f"Rank {min(missing)} has ended, or left its loop.")
            check()
            self.listen()
        return [self.answers[rank] for rank in range(self._asked)]

    def ask(self, kind: str, check: Callable[[], None], **details: Any) -> list[Any]:
        self.post(kind, **details)
        return self.gather(check)

    def listen(self) -> None:
        """Waits a moment for messages, and takes all that have come."""
        with suppress(Empty):
            self._take(*self._inbox.get(timeout=POLL_SECONDS))
            while True:
                self._take(*self._inbox.get_nowait())

    def _take(self, rank: int, message: Message) -> None:
        if message["kind"] == "gone":
            self.gone.add(rank)
        elif message["kind"] != "answer":
            self.on_news(rank, message)
        elif message["question"] != self._question:
            return
        elif "error" in message:
            self._error = self._error or message["error"]
        else:
            self.answers[rank], self.answered_at[rank] = message["value"], time.monotonic()
