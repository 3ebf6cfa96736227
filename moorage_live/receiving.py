"""The destination's part in a move. It has a thread of its own, which the supervisor watches."""

from __future__ import annotations

import os
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from moorage_handoff.addresses import listening_address
from moorage_handoff.channel import HANDSHAKE_SECONDS, Door, tls_context
from moorage_handoff.errors import HandoffError, LinkError, sentence
from moorage_handoff.folders import Folders, Orders
from moorage_live.abilities import check_fit, check_room, introduction, loads_lazily
from moorage_live.errors import LiveError, warn
from moorage_live.files import locate, reopen
from moorage_live.gpus import device_map, own_gpus
from moorage_live.keeper.wire import MOST_FDS
from moorage_live.program import Kept
from moorage_live.status import Status
from moorage_live.stream import Stream

# A program that can't live here mostly dies at once, and its source is kept until then.
PROVING_SECONDS = 2.0


class Pages:
    """Writes them into the keeper's files. They come one process after another, so one file is open."""

    def __init__(self, program: Kept) -> None:
        self._program, self._block, self._fd = program, 0, -1

    def write(self, block: int, position: int, data: memoryview) -> None:
        if block != self._block:
            self.close()
            self._block, (self._fd,) = block, self._program.ask("pages", number=block)["fds"]
        while data:
            written = os.pwrite(self._fd, data, position)
            position, data = position + written, data[written:]

    def close(self) -> None:
        if self._block:
            self._block = 0
            os.close(self._fd)


class Receiver(threading.Thread):
    def __init__(self, program: Kept, status: Status, folders: Folders, orders: Orders) -> None:
        super().__init__(daemon=True)
        self._program, self._status, self._folders, self._orders = program, status, folders, orders
        self._stream: Stream | None = None
        self.took_over = False

    def run(self) -> None:
        try:
            self._stream = self._listen()
            self._restore(self._stream)
            self._take_over(self._stream)
        except Exception as error:
            if self.took_over and self._program.status is not None:
                return
            why = sentence(error)
            self.took_over = False
            warn(f"The move failed, and this job waits to be cancelled. {why}")
            self._status.say("failed", self._orders.move, error=why)
            self._program.kill()
            with suppress(HandoffError):
                if self._stream:
                    self._stream.say({"error": why})
                    while True:  # until it has read that, and hangs up
                        self._stream.hear(seconds=HANDSHAKE_SECONDS)
        finally:
            if self._stream:
                self._stream.close()

    def _listen(self) -> Stream:
        orders = self._orders
        host = listening_address(orders.fabric)
        door = Door(host, bytes.fromhex(orders.secret), tls_context(orders.tls, server=True))
        try:
            self._status.say("ready", orders.move, peers=[(host, door.port)])
            channel = door.next()[0]
        finally:
            door.close()
        channel.prefer_rdma()
        return Stream(channel)

    def _restore(self, stream: Stream) -> None:
        program, own, source = self._program, self._program.abilities, stream.hear()
        check_fit(source["abilities"], introduction(own))
        check_room(source["bytes"], source["bytes_on_gpus"], loading=True)
        gpus = device_map(source["gpus"], own_gpus(), own["gpu_driver"])
        stream.say({"lazily": loads_lazily(source["bytes"], gpu=bool(own["gpu"]))})
        pages = Pages(program)
        try:
            while not stream.hear(pages.write).get("frozen"):
                stream.say({})
        finally:
            pages.close()
        with program.streaming("take") as keeper:
            stream.hear(lambda _, __, data: keeper.socket.sendall(data))
        frozen = stream.hear()
        self._give(frozen["files"], source["folders"])
        logs = dict(zip(source["logs"], program.logs))
        program.ask("give", *logs.values(), names=list(logs))
        program.ask("restore", layouts=frozen["layouts"], gpus=gpus)

    def _give(self, files: list[dict[str, Any]], folders: dict[str, str]) -> None:
        for at in range(0, len(files), MOST_FDS):
            with ExitStack() as opened:
                some, fds = files[at : at + MOST_FDS], []
                for file in some:
                    fds.append(reopen(self._program.root, locate(file, folders), file))
                    opened.callback(os.close, fds[-1])
                self._program.ask("give", *fds, names=[file["name"] for file in some])

    def _take_over(self, stream: Stream) -> None:
        program, move = self._program, self._orders.move
        stream.say({})
        if (
            not stream.hear(seconds=2 * self._orders.pause_seconds).get("commit")
            or self._folders.superseded()
        ):
            raise LiveError("The move was called off.")
        self._status.say("running", move, surely=True, transport=stream.transport)
        self.took_over = True
        program.ask("resume")
        resumed_at = time.monotonic()
        with suppress(LinkError):
            stream.say({})
        program.ask("end")
        self._status.note(loading_seconds=round(time.monotonic() - resumed_at, 3))
        time.sleep(max(0, resumed_at + PROVING_SECONDS - time.monotonic()))
        if program.status is None:
            self._status.say("confirmed", move)
