"""The source's part in a move. It has a thread of its own, which the supervisor watches."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress

from moorage_handoff.channel import HANDSHAKE_SECONDS, Channel, tls_context
from moorage_handoff.errors import HandoffError, LinkError, sentence
from moorage_handoff.folders import Folders, Orders
from moorage_live.errors import LiveError
from moorage_live.files import flush, own_folders
from moorage_live.gpus import own_gpus
from moorage_live.program import Kept
from moorage_live.status import Status
from moorage_live.stream import Stream

MOST_ROUNDS = 8
SHRINKS = 0.8  # a round helps if it sends less than this much of the last
FEW_BYTES = 2**20
CALLED_OFF = "The move was called off."
# CRIU's own words point to options that it isn't given, because they would be unsafe here.
PLAINLY = {
    "tcp-established": "The program has a TCP connection open",
    "file-locks": "The program holds a lock on a file",
    "ext-unix-sk": "The program is connected to a socket outside its job",
    "half of stream unix": "The program is connected to a socket outside its job",
    "link-remap": "The program has a file open whose name was removed",
}


def most_rounds() -> int:
    given = os.environ.get("MOORAGE_LIVE_ROUNDS", "")
    return int(given) if given.isdecimal() else MOST_ROUNDS


def converged(rounds: list[int]) -> bool:
    """Whether another round would no longer shorten the pause, by the bytes of those so far."""
    if len(rounds) >= most_rounds() or (rounds and rounds[-1] <= FEW_BYTES):
        return True
    return len(rounds) > 1 and rounds[-1] > SHRINKS * rounds[-2]


def plainly(why: str) -> str:
    found = next((text for words, text in PLAINLY.items() if words in why), None)
    return f"{found}, which can't be moved. Use handoff or checkpoint." if found else why


class Sender(threading.Thread):
    def __init__(self, program: Kept, status: Status, folders: Folders, orders: Orders) -> None:
        super().__init__(daemon=True)
        self._program, self._status, self._folders, self._orders = program, status, folders, orders
        self._stream: Stream | None = None
        self._why = ""
        self._paused_at: float | None = None
        self._deciding = threading.Lock()
        self._released = threading.Event()
        self._committed = False
        self._noted_at = 0.0

    def watch(self, orders: Orders) -> None:
        """Called all the while, from the supervisor's thread."""
        now, stream, allowed = time.monotonic(), self._stream, self._orders.pause_seconds
        if self._committed:
            # The destination may be working, and only Moorage can know that it isn't.
            if orders.move != self._orders.move or orders.order not in ("send", "abort"):
                self._released.set()
        elif (orders.order, orders.move) != ("send", self._orders.move):
            self.call_off(CALLED_OFF)
        elif self._paused_at and now - self._paused_at > allowed:
            self.call_off(f"The program did not cross within the {allowed:g} s allowed.")
        elif stream and now - stream.moved_at > allowed:
            self.call_off(f"Nothing crossed the link for {allowed:g} s.")
        elif stream and not self._paused_at and now - self._noted_at > 1:
            self._noted_at = now
            self._status.note(sent_bytes=stream.sent)

    def call_off(self, why: str) -> bool:
        """False if it is too late: the program was handed over."""
        with self._deciding:
            if self._committed:
                return False
            self._why = self._why or why
            if self._stream:
                self._stream.shut()
        return True

    def run(self) -> None:
        try:
            stream = self._connect()
            self._copy_ahead(stream)
            self._pause(stream)
        except Exception as error:
            why = self._why or self._explain(error)
        else:
            self._commit(stream)
            why = "The destination did not take over."
        self._committed = False
        if self._stream:
            self._stream.close()
        with suppress(HandoffError):  # it may have ended, or never have been touched
            self._program.ask("end")
        self._status.say("stayed", self._orders.move, error=why)

    def _explain(self, error: Exception) -> str:
        if not self._stream:
            return sentence(error)
        if self._stream.complaint and isinstance(error, LinkError):
            return f"The destination failed: {self._stream.complaint}"
        return plainly(self._stream.explain(error))

    def _connect(self) -> Stream:
        orders, channels = self._orders, []
        self._status.say("copying", orders.move, rounds=0, sent_bytes=0)
        if not orders.peers:
            raise LiveError("The destination gave no address.")
        secret, tls = bytes.fromhex(orders.secret), tls_context(orders.tls, server=False)
        for _ in range(2):
            channels.append(channel := Channel.connect(*orders.peers[0], secret, tls))
            channel.socket.settimeout(3 * HANDSHAKE_SECONDS)
            channel.send({})
            channel.prefer_rdma()
            channel.socket.settimeout(None)
        self._stream = stream = Stream(*channels)
        if self._why:
            raise LiveError(self._why)
        size = self._program.ask("measure")["bytes"]
        self._status.note(transport=stream.transport, state_bytes=size)
        own = {"abilities": self._program.abilities, "folders": own_folders(), "gpus": own_gpus()}
        stream.say({**own, "bytes": size})
        stream.hear()
        self._program.ask("meet", stream.keepers_end.fileno())
        return stream

    def _copy_ahead(self, stream: Stream) -> None:
        rounds: list[int] = []
        while not converged(rounds):
            rounds.append(self._program.ask("copy")["bytes"])
            self._status.say("copying", self._orders.move, rounds=len(rounds), sent_bytes=stream.sent)

    def _pause(self, stream: Stream) -> None:
        move, before = self._orders.move, stream.sent
        self._status.say("pausing", move)
        self._paused_at = time.monotonic()
        flush(self._program.ask("freeze")["files"])
        self._program.ask("ship")
        self._program.drain()
        stream.hear()  # it stands ready there
        with self._deciding:
            orders = self._folders.orders() or self._orders
            if self._why or (orders.order, orders.move) != ("send", move) or self._folders.superseded():
                raise LiveError(CALLED_OFF)
            figures = {"sent_bytes": stream.sent, "pause_bytes": stream.sent - before}
            self._status.say("handed_over", move, surely=True, **figures)
            self._committed = True

    def _commit(self, stream: Stream) -> None:
        def hand_over() -> None:
            with suppress(LinkError):
                stream.say({"commit": True})
                stream.hear()
                self._status.note(pause_seconds=round(time.monotonic() - (self._paused_at or 0), 6))
                self._status.write()
            stream.shut()

        talk = threading.Thread(target=hand_over, daemon=True)
        talk.start()
        self._released.wait()
        stream.shut()
        talk.join()
