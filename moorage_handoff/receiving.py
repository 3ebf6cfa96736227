"""One destination rank's end of the stream."""

from __future__ import annotations

from contextlib import suppress
from queue import Empty
from typing import Any

from moorage_handoff.addresses import listening_address
from moorage_handoff.blocks import PIECE, Stage
from moorage_handoff.channel import CORRUPT, HANDSHAKE_SECONDS, MESSAGE, Channel, Door, tls_context
from moorage_handoff.errors import HandoffError, LinkError, sentence
from moorage_handoff.lanes import Lanes
from moorage_handoff.loading import Landing


class Receiver:
    def __init__(self, objects: dict[str, Any], fabric: list[str], secret: str, pem: str | None) -> None:
        self._landing = Landing(objects)
        host = listening_address(fabric)
        self._door = Door(host, bytes.fromhex(secret), tls_context(pem, server=True))
        self.address = (host, self._door.port)
        self._control: Channel | None = None
        self._lanes = Lanes()

    @property
    def transport(self) -> str:
        return self._lanes.transport

    def receive(self, world_size: int) -> int:
        """Returns the step, once the whole state is loaded."""
        try:
            self._control, hello = self._door.next()
            self._admit(self._control, hello, world_size)
            return self._take_rounds(self._control)
        except Exception as error:
            if self._control:
                with suppress(LinkError):
                    self._control.send({"error": sentence(error)})
            self.stop()
            raise

    def await_commit(self) -> None:
        assert self._control
        if not self._control.receive().get("commit"):
            raise LinkError(CORRUPT)

    def acknowledge(self) -> None:
        assert self._control
        with suppress(LinkError):
            self._control.send({})

    def stop(self) -> None:
        """From any thread."""
        self._door.close()
        if self._control:
            self._control.shut()
        self._lanes.shut()

    def close(self) -> None:
        if self._control:
            self._control.close()
        self._lanes.close()

    def _admit(self, control: Channel, hello: dict[str, int], world_size: int) -> None:
        if hello["world_size"] != world_size:
            raise HandoffError(
                f"The source has {hello['world_size']} ranks, but the destination {world_size}."
            )
        control.send({"knows_rdma": True})
        try:
            for _ in range(hello["lanes"]):
                lane, wish = self._door.next(HANDSHAKE_SECONDS)
                self._lanes.add(lane)
                if wish.get("try_rdma"):
                    lane.prefer_rdma()
        except Empty:
            raise LinkError("The link broke while the source was connecting.") from None
        self._door.close()

    def _take_rounds(self, control: Channel) -> int:
        while True:
            layout = control.receive()
            self._landing.arrange(layout, touch=not layout["data"])
            self._lanes.prepare(self._landing.blocks)
            if layout["data"]:
                self._lanes.run(self._take)
            step = self._landing.load(layout) if "step" in layout else None
            control.send({})
            if step is not None:
                return step

    def _take(self, lane: Channel, stage: Stage) -> int:
        blocks, total = self._landing.blocks, 0
        while True:
            index, start, length = lane.receive_header()
            if index == MESSAGE:
                lane.receive_message(length)
                return total
            if index >= len(blocks) or length > PIECE or start + length > blocks[index].size:
                raise LinkError(CORRUPT)
            lane.receive_data(blocks[index].window(start, start + length, stage))
            blocks[index].written(start, start + length, stage)
            total += length
