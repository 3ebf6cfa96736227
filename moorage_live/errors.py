"""What goes wrong, and how it is told."""

from __future__ import annotations

import os
from contextlib import suppress

from moorage_handoff.errors import HandoffError


class LiveError(HandoffError):
    """Its message is one sentence, for the program's user."""


def warn(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"moorage-live: {text}\n".encode(errors="replace"))
