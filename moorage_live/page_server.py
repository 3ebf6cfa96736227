"""Takes the place of CRIU's page server, which would have to read the user's stream as root.

It runs at the source, and passes each page on with its place in a file. The destination writes it over the
last copy, so rounds leave no chain of images there, and a page from any round can be loaded after the resume.
"""

from __future__ import annotations

import io
import re
import socket
import struct
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

from moorage_live.errors import LiveError
from moorage_live.keeper.pagemaps import GAP, LATE, LAZY, LONGEST, NOW, PAD, PAGE, PRESENT
from moorage_live.spans import Spans, joined, overlap
from moorage_live.stream import PIECE, Stream

OPEN, HAS_PARENT, ADD, CLOSE = 4, 5, 6, 0x1024
PROCESS = 1  # in an image's id, below the pid. The other kind is shared memory.
# An interpreter's scattered pages would each cost a fault just when the program has resumed.
LEAST_TO_LOAD_LATE = 2**20
# CRIU frees pages after each read, which is as long as they lie together. So a pad ends each such stretch.
STRETCH = 2**25


def position(address: int) -> int:
    return address + address // STRETCH * PAGE


def cut(start: int, end: int, step: int) -> Iterator[tuple[int, int]]:
    """At each multiple of the step."""
    return (
        (max(at, start), min(at + step, end)) for at in range(start - start % step, end, step) if start < end
    )


def command_format(criu: str) -> struct.Struct:
    """The command with its flags, pages, their address, and the image's id."""
    wide = [int(number) for number in re.findall(r"\d+", criu)[:2]] >= [4, 2]
    return struct.Struct("IQQQ" if wide else "IIQQ")


@dataclass
class Memory:
    """One process's, or one shared area's, in one round."""

    held: Spans = field(default_factory=list)
    unchanged: Spans = field(default_factory=list)
    deferrable: Spans = field(default_factory=list)  # by CRIU's word when they were last sent

    def settle(self, before: Memory) -> None:
        self.held, self.unchanged = joined(self.held), joined(self.unchanged)
        if overlap(self.unchanged, before.held) != self.unchanged:
            raise LiveError("CRIU took a page for unchanged that it had not sent. Try the move again.")
        self.deferrable = joined(self.deferrable + overlap(self.unchanged, before.deferrable))

    def runs(self, late: Spans) -> list[tuple[int, int]]:
        """As the keeper takes them: kinds and counts of pages, from address 0."""
        edges = [edge for span in self.held for edge in zip(span, ((1, NOW), (0, GAP)))]
        edges += [edge for span in late for edge in zip(span, ((2, LATE), (-1, NOW)))]
        runs, at, kind, padded = [], 0, GAP, 0
        for address, (_, then) in sorted(edges):
            for start, end in cut(at, address, LONGEST[GAP] * PAGE if kind == GAP else STRETCH):
                if kind != GAP and start // STRETCH > padded:
                    runs.append((PAD, start // STRETCH - padded))
                    padded = start // STRETCH
                runs.append((kind, (end - start) // PAGE))
            at, kind = address, then
        return runs


class PageServer:
    def __init__(self, stream: Stream, criu: str) -> None:
        self._stream, self._command = stream, command_format(criu)
        self._blocks: dict[int, int] = {}
        self._last: dict[int, Memory] = {}
        self._buffer = memoryview(bytearray(PIECE))

    def serve_round(self, sock: socket.socket, incoming: io.BufferedReader) -> None:
        """Raises EOFError if CRIU hangs up."""
        found: dict[int, Memory] = {}
        while True:
            if len(head := incoming.read(self._command.size)) < self._command.size:
                raise EOFError
            word, pages, address, image = self._command.unpack(head)
            command, flags, span = word & 0xFFFF, word >> 16, (address, address + pages * PAGE)
            if command == ADD:
                found[image].held.append(span)
                if flags & LAZY:
                    found[image].deferrable.append(span)
                if flags & PRESENT:
                    self._pass_on(incoming, self._blocks[image], *span)
                else:
                    found[image].unchanged.append(span)
            elif command == OPEN:
                found[image] = Memory()
                self._blocks.setdefault(image, len(self._blocks) + 1)
                sock.sendall(bytes([image in self._last]))
            elif command == HAS_PARENT:
                sock.sendall(struct.pack("i", image in self._last))
            elif command == CLOSE:
                break
            else:
                raise LiveError("The node's CRIU sends its pages in a way that this release doesn't know.")
        sock.sendall(bytes(4))
        for image, memory in found.items():
            memory.settle(self._last.get(image, Memory()))
        self._last = found

    def _pass_on(self, incoming: io.BufferedReader, block: int, start: int, end: int) -> None:
        for address, until in cut(start, end, PIECE):
            piece = self._buffer[: until - address]
            if incoming.readinto(piece) != len(piece):
                raise EOFError
            self._stream.send(block, position(address), piece)

    def layouts(self, loadable_late: Callable[[int], Spans]) -> list[Any]:
        """Where the last round left each page. What changed in it is in use, so is loaded at once."""
        layouts = []
        for image, memory in self._last.items():
            number, is_process = image >> 8, image & 255 == PROCESS
            late = _long(overlap(memory.unchanged, memory.deferrable))
            late = _long(overlap(late, loadable_late(number))) if late and is_process else []
            name = f"pagemap-{number}" if is_process else f"pagemap-shmem-{number}"
            layouts.append((name, self._blocks[image], memory.runs(late)))
        return layouts


def _long(spans: Spans) -> Spans:
    return [(start, end) for start, end in spans if end - start >= LEAST_TO_LOAD_LATE]
