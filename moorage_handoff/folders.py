"""The files through which the job and Moorage speak. Outside Moorage there are none."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from moorage_handoff.errors import warn


@dataclass(frozen=True)
class Orders:
    order: str = "work"
    move: int | None = None
    secret: str = field(default="", repr=False)
    tls: str | None = field(default=None, repr=False)
    fabric: list[str] = field(default_factory=list)
    peers: list[tuple[str, int]] = field(default_factory=list)
    pause_seconds: float = 60


def write_atomically(path: Path, text: str, mode: int = 0o666) -> None:
    new = path.with_name(f"{path.name}.{os.getpid()}.new")
    with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w") as file:
        file.write(text)
    new.replace(path)


def _named(variable: str) -> Path | None:
    return Path(os.environ[variable]).absolute() if os.environ.get(variable) else None


class Folders:
    def __init__(self) -> None:
        self.control = _named("MOORAGE_MOVE_DIR")
        self.state = _named("MOORAGE_STATE_DIR")
        self.token = os.environ.get("MOORAGE_FENCE_TOKEN", "")
        self._fence = _named("MOORAGE_FENCE_FILE")

    def orders(self) -> Orders | None:
        """None if they can't be read just now, which must not be taken for another order."""
        if not self.control:
            return Orders()
        given = self._read("orders.json")
        if not isinstance(given.get("order"), str):
            return None
        known = Orders.__dataclass_fields__
        return Orders(**{name: value for name, value in given.items() if name in known and value is not None})

    def status(self) -> dict[str, Any]:
        return self._read("status.json")

    def say(self, status: dict[str, Any]) -> None:
        if self.control:
            write_atomically(self.control / "status.json", json.dumps(status))

    def warned(self) -> bool:
        return bool(self.control and os.path.exists(self.control / "warned"))

    def set_busy(self, busy: bool) -> None:
        if not self.control:
            return
        try:
            (self.control / "busy").touch() if busy else (self.control / "busy").unlink(missing_ok=True)
        except OSError as error:
            warn(f"The job's folder can't be written: {error}.")

    def superseded(self) -> bool:
        if self.token and self.state and os.path.exists(self.state / f".moorage-barred-{self.token}"):
            return True
        with suppress(OSError, ValueError):
            return bool(self._fence and int(self._fence.read_text()) > int(self.token))
        return False

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            if self.control and isinstance(found := json.loads((self.control / name).read_bytes()), dict):
                return found
        return {}
