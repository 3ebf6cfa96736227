"""What the job tells Moorage."""

from __future__ import annotations

import threading
from typing import Any

from moorage_handoff.folders import Folders

FIGURES = ("error", "sent_bytes", "pause_bytes", "rounds", "pause_seconds", "transport")


class Status:
    def __init__(self, folders: Folders, abilities: dict[str, Any]) -> None:
        self._folders = folders
        self._always: dict[str, Any] = {"abilities": abilities, "state_bytes": None}
        self._status: dict[str, Any] = {}
        self._said: dict[str, Any] = {}
        self._lock = threading.RLock()

    @property
    def word(self) -> str:
        return self._status.get("word", "")

    def say(self, word: str, move: int | None, *, surely: bool = False, **figures: Any) -> None:
        """Figures stay for as long as the move does. Unless `surely`, a failed write is tried again later."""
        with self._lock:
            if not self._status or move != self._status["move"]:
                self._status = {"move": move, "peers": [], **dict.fromkeys(FIGURES)}
            self._status.update(figures, word=word)
            self.write(surely=surely)

    def note(self, **figures: Any) -> None:
        """They go out with the next write."""
        with self._lock:
            for name, value in figures.items():
                (self._always if name in self._always else self._status)[name] = value

    def write(self, *, surely: bool = False) -> None:
        with self._lock:
            if self.word and (status := {**self._status, **self._always}) != self._said:
                try:
                    self._folders.say(status)
                    self._said = status
                except OSError:
                    if surely:
                        raise
