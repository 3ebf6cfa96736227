"""The source's part in a move. It has a thread of its own, which the supervisor watches."""

from __future__ import annotations

import os
import threading
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from typing import Any

from moorage_handoff.channel import HANDSHAKE_SECONDS, Channel, tls_context
from moorage_handoff.errors import HandoffError, LinkError, sentence
from moorage_handoff.folders import Folders, Orders
from moorage_live.abilities import check_room, introduction
from moorage_live.errors import LiveError
from moorage_live.files import flush, own_folders
from moorage_live.gpus import bytes_on_gpus, own_gpus
from moorage_live.page_server import PageServer
from moorage_live.processes import cannot_move
from moorage_live.program import Kept
from moorage_live.status import Status
from moorage_live.stream import PIECE, Stream

MOST_ROUNDS = 8
SHRINKS = 0.8  # a round helps if it sends less than this much of the last
FEW_BYTES = 2**20
CALLED_OFF = "The move was called off."
# CRIU's own words point to options that it isn't given, because they would be unsafe here.
PLAINLY = {
    "tcp-established": "has a TCP connection open",
    "file-locks": "holds a lock on a file",
    "ext-unix-sk": "is connected to a socket outside its job",
    "half of stream unix": "is connected to a socket outside its job",
    "link-remap": "has a file open whose name was removed",
}


def most_rounds(gpu_driver: str) -> int:
    if gpu_driver not in ("", "amdgpu"):
        return 0  # CRIU's CUDA plugin is off in a round, which then fails at the first mapping of a GPU
    given = os.environ.get("MOORAGE_LIVE_ROUNDS", "")
    return int(given) if given.isdecimal() else MOST_ROUNDS


def converged(rounds: list[int], gpu_driver: str = "") -> bool:
    """Whether another round would no longer shorten the pause, by the bytes of those so far."""
    if len(rounds) >= most_rounds(gpu_driver) or (rounds and rounds[-1] <= FEW_BYTES):
        return True
    return len(rounds) > 1 and rounds[-1] > SHRINKS * rounds[-2]


def plainly(why: str) -> str:
    found = next((text for words, text in PLAINLY.items() if words in why), None)
    return cannot_move(found) if found else why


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
        self._until_thawed = ExitStack()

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
        with self._until_thawed:
            try:
                stream = self._connect()
                lazily, pages = self._introduce(stream), PageServer(stream, self._program.abilities["criu"])
                self._copy_ahead(stream, pages)
                self._pause(stream, pages, lazily)
            except Exception as error:
                why = self._why or plainly(sentence(error))
            else:
                self._commit(stream)
                why = "The destination did not take over."
            self._committed = False
            if self._stream:
                self._stream.close()
        with suppress(HandoffError):  # it may have ended
            self._program.ask("end")
        self._status.say("stayed", self._orders.move, error=why)

    def _connect(self) -> Stream:
        orders = self._orders
        self._status.say("copying", orders.move, rounds=0, sent_bytes=0)
        if not orders.peers:
            raise LiveError("The destination gave no address.")
        secret, tls = bytes.fromhex(orders.secret), tls_context(orders.tls, server=False)
        channel = Channel.connect(*orders.peers[0], secret, tls)
        channel.socket.settimeout(3 * HANDSHAKE_SECONDS)
        channel.send({})
        channel.prefer_rdma()
        channel.socket.settimeout(None)
        self._stream = Stream(channel)
        if self._why:
            raise LiveError(self._why)
        return self._stream

    def _introduce(self, stream: Stream) -> bool:
        """Returns whether the destination loads pages after the resume."""
        program = self._program
        size, on_gpus = program.processes.size(), bytes_on_gpus()
        self._status.note(transport=stream.transport, state_bytes=size)
        check_room(size, on_gpus)
        program.processes.check_holdings()
        logs = [f"pipe:[{os.fstat(fd).st_ino}]" for fd in program.logs]
        own = {"abilities": introduction(program.abilities), "folders": own_folders(), "gpus": own_gpus()}
        stream.say({**own, "logs": logs, "bytes": size, "bytes_on_gpus": on_gpus})
        return stream.hear()["lazily"]

    def _copy_ahead(self, stream: Stream, pages: PageServer) -> None:
        rounds: list[int] = []
        while not converged(rounds, self._program.abilities["gpu_driver"]):
            before = stream.sent
            with self._program.streaming("copy") as keeper:
                pages.serve_round(keeper.socket, keeper.incoming)
            stream.say({})
            stream.hear()  # so nothing of it is still on its way in the pause
            rounds.append(stream.sent - before)
            self._status.say("copying", self._orders.move, rounds=len(rounds), sent_bytes=stream.sent)

    def _freeze(self, stream: Stream, pages: PageServer) -> list[dict[str, Any]]:
        """Sends the last pages, then the images. Returns the program's open files."""
        with self._program.streaming("freeze") as keeper:
            pages.serve_round(keeper.socket, keeper.incoming)
            stream.say({"frozen": True})
            if keeper.incoming.peek(1):  # the dump has succeeded
                self._until_thawed.enter_context(self._program.processes.kept_stopped())
            while data := keeper.incoming.read(PIECE):
                stream.send(0, 0, memoryview(data))
        stream.say({})
        return self._program.processes.with_mappings(keeper.answer["files"])

    def _flush(self, files: list[dict[str, Any]]) -> None:
        """In a thread, so that a file system that hangs can't keep the program frozen."""

        def work() -> None:
            try:
                flush(files)
                self._program.drain()
                done.set_result(None)
            except OSError as error:
                done.set_exception(error)

        done: Future[None] = Future()
        threading.Thread(target=work, daemon=True).start()
        while not wait([done], 0.1).done:
            if self._why:
                raise LiveError(self._why)
        done.result()

    def _pause(self, stream: Stream, pages: PageServer, lazily: bool) -> None:
        move, before, program = self._orders.move, stream.sent, self._program
        self._status.say("pausing", move)
        self._paused_at = time.monotonic()
        files = self._freeze(stream, pages)
        self._flush(files)
        layouts = pages.layouts(program.processes.loadable_late if lazily else lambda _: [])
        stream.say({"files": files, "layouts": layouts})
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
