"""Saves in the state folder. Each is a folder with a file a rank, and becomes current by being renamed."""

from __future__ import annotations

import json
import os
import re
import shutil
import struct
import zlib
from pathlib import Path
from typing import Any

from moorage_handoff.blocks import PIECE, Stage
from moorage_handoff.capturing import Capture
from moorage_handoff.errors import HandoffError
from moorage_handoff.loading import Landing

MAGIC = b"moorage-save/1\n"
LENGTH, CRC = struct.Struct("!Q"), struct.Struct("!I")
NAME = re.compile(r"(\d+)-step-\d+")


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Saves:
    def __init__(self, state_folder: Path) -> None:
        self.folder = state_folder / "handoff"

    def newest_first(self) -> list[str]:
        names = os.listdir(self.folder) if self.folder.exists() else []
        found = [(int(match[1]), match[0]) for match in map(NAME.fullmatch, names) if match]
        return [name for _, name in sorted(found, reverse=True)]

    def begin(self) -> str:
        for abandoned in self.folder.glob("partial-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        name = f"partial-{os.urandom(8).hex()}"
        (self.folder / name).mkdir(parents=True)
        return name

    def publish(self, partial: str, step: int) -> str:
        serial = max((int(name.partition("-")[0]) for name in self.newest_first()), default=0) + 1
        name = f"{serial:06d}-step-{step}"
        _sync(self.folder / partial)
        (self.folder / partial).rename(self.folder / name)
        _sync(self.folder)
        return name

    def prune(self, sound: str | None) -> None:
        """Keeps the newest, and one to fall back on: the last that is known to be sound, if any is."""
        newest, *older = self.newest_first()
        keep = [newest, sound] if sound in older else [newest, *older[:1]]
        for name in set(older).difference(keep):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def discard(self, partial: str) -> None:
        shutil.rmtree(self.folder / partial, ignore_errors=True)

    def write(self, name: str, rank: int, world_size: int, capture: Capture, step: int) -> None:
        description = json.dumps({**capture.description(step), "world_size": world_size}).encode()
        head, stage = MAGIC + LENGTH.pack(len(description)) + description, Stage()
        with self._file(name, rank).open("wb") as file:
            file.write(head)
            crc = zlib.crc32(head)
            for block in capture.blocks:
                for start, stop in block.pieces():
                    data = block.read(start, stop, stage)
                    crc = zlib.crc32(data, crc)
                    file.write(data)
            file.write(CRC.pack(crc))
            file.flush()
            os.fsync(file.fileno())

    def ranks_in(self, name: str, rank: int) -> int:
        """How many ranks made the save, or 0 if this rank's part is torn. It changes no object."""
        try:
            file = self._file(name, rank).open("rb")
        except FileNotFoundError:
            return 0
        with file:
            left, crc = os.fstat(file.fileno()).st_size - CRC.size, 0
            while left > 0 and (data := file.read(min(left, PIECE))):
                left, crc = left - len(data), zlib.crc32(data, crc)
            if file.read() != CRC.pack(crc) or not crc:
                return 0
            file.seek(0)
            return self._description(file)["world_size"]

    def load(self, name: str, rank: int, objects: dict[str, Any]) -> int:
        """Returns the step."""
        landing, stage = Landing(objects), Stage()
        with self._file(name, rank).open("rb") as file:
            description = self._description(file)
            landing.arrange(description)
            for block in landing.blocks:
                for start, stop in block.pieces():
                    if file.readinto(block.window(start, stop, stage)) != stop - start:
                        raise HandoffError(f"{file.name} changed while it was read.")
                    block.written(start, stop, stage)
        return landing.load(description)

    def _file(self, name: str, rank: int) -> Path:
        return self.folder / name / f"rank-{rank}"

    def _description(self, file: Any) -> dict[str, Any]:
        if file.read(len(MAGIC)) != MAGIC:
            raise HandoffError(f"{file.name} is not a save of this version of the handoff.")
        return json.loads(file.read(*LENGTH.unpack(file.read(LENGTH.size))))
