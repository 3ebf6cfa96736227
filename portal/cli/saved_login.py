"""Where `moorage login` keeps its token."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any


def path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "moorage" / "login.json"


def load() -> dict[str, Any]:
    with suppress(OSError, ValueError, RuntimeError):
        saved = json.loads(path().read_bytes())
        if isinstance(saved, dict) and all(isinstance(saved.get(name), str) for name in ("url", "token")):
            return saved
    return {}


def save(login: dict[str, Any]) -> None:
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path().with_suffix(f".{os.getpid()}")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags | os.O_EXCL, 0o600)) as file:
        json.dump(login, file)
    draft.replace(path())
