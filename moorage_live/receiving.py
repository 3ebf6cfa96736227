"""The destination's part in a move. It has a thread of its own, which the supervisor watches."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from queue import Empty
from typing import Any

from moorage_handoff.addresses import listening_address
from moorage_handoff.channel import HANDSHAKE_SECONDS, Door, tls_context
from moorage_handoff.errors import HandoffError, LinkError, sentence
from moorage_handoff.folders import Folders, Orders
from moorage_live.errors import LiveError, warn
from moorage_live.files import locate
from moorage_live.gpus import device_map, own_gpus
from moorage_live.program import Kept
from moorage_live.status import Status
from moorage_live.stream import Stream

# A program that can't live here mostly dies at once, and its source is kept until then.
PROVING_SECONDS = 2.0


def check_fit(theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    if theirs["machine"] != ours["machine"]:
        difference = f"The destination is {ours['machine']}, and the source {theirs['machine']}."
    elif lacking := sorted(set(theirs["cpu_flags"]) - set(ours["cpu_flags"])):
        difference = f"The destination's processor lacks {', '.join(lacking[:5])}."
    elif (theirs["gpu"], theirs["gpu_driver"]) != (ours["gpu"], ours["gpu_driver"]):
        difference = "The destination has another GPU chip or driver."
    else:
        return
    raise LiveError(f"{difference} Use handoff or checkpoint.")


def loads_lazily(size: int, *, gpu: bool) -> bool:
    """That needs room for the pages twice over. A GPU's driver pins pages, so it needs them at once."""

    def number(name: str) -> int:
        return int(value) if (value := os.environ.get(name, "")).isdecimal() else 0

    megabytes = number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
    has_room = not megabytes or megabytes * 2**20 > 2.2 * size
    return has_room and not gpu and os.environ.get("MOORAGE_LIVE_LAZY") != "0"


class Receiver(threading.Thread):
    def __init__(self, program: Kept, status: Status, folders: Folders, orders: Orders) -> None:
        super().__init__(daemon=True)
        self._program, self._status, self._folders, self._orders = program, status, folders, orders
        self._stream: Stream | None = None
        self.took_over = False

    def run(self) -> None:
        try:
            self._take_over(self._listen())
        except Exception as error:
            if self.took_over and self._program.status is not None:
                return
            why = self._stream.explain(error) if self._stream else sentence(error)
            self.took_over = False
            warn(f"The move failed, and this job waits to be cancelled. {why}")
            self._status.say("failed", self._orders.move, error=why)
            with suppress(HandoffError):
                if self._stream:
                    self._stream.say({"error": why})
                    self._stream.hear(HANDSHAKE_SECONDS)  # until it has read that, and hangs up
            self._program.kill()
        finally:
            if self._stream:
                self._stream.close()

    def _listen(self) -> Stream:
        orders, channels = self._orders, []
        host = listening_address(orders.fabric)
        door = Door(host, bytes.fromhex(orders.secret), tls_context(orders.tls, server=True))
        try:
            self._status.say("ready", orders.move, peers=[(host, door.port)])
            for seconds in (None, HANDSHAKE_SECONDS):
                channels.append(door.next(seconds)[0])
                channels[-1].prefer_rdma()
        except Empty:
            raise LinkError("The link broke while the source was connecting.") from None
        finally:
            door.close()
        self._stream = Stream(outward=channels[1], inward=channels[0])
        return self._stream

    def _take_over(self, stream: Stream) -> None:
        program, move, own = self._program, self._orders.move, self._program.abilities
        source = stream.hear()
        check_fit(source["abilities"], own)
        gpus = device_map(source["gpus"], own_gpus(), own["gpu_driver"])
        stream.say({})
        program.ask("meet", stream.keepers_end.fileno())
        files = program.ask("take", lazily=loads_lazily(source["bytes"], gpu=bool(own["gpu"])))["files"]
        program.ask("restore", paths=[locate(file, source["folders"]) for file in files], gpus=gpus)
        stream.say({})
        if not stream.hear(2 * self._orders.pause_seconds).get("commit") or self._folders.superseded():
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
