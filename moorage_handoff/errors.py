"""What goes wrong, and how it is told."""

from __future__ import annotations

import os
from contextlib import suppress

PREEMPTED = 75  # EX_TEMPFAIL
SUPERSEDED = 3
LEADERLESS = 4


class HandoffError(Exception):
    """Its message is one sentence, for the program's user."""


class LinkError(HandoffError):
    """The other end is gone, or what it sent can't be believed."""


def sentence(error: BaseException) -> str:
    text = str(error) if isinstance(error, HandoffError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split()).rstrip(".") + "."


def warn(text: str) -> None:
    """Past sys.stderr, whose lock the program may hold."""
    with suppress(OSError):
        os.write(2, f"moorage_handoff: {text}\n".encode(errors="replace"))
