"""Files and folders with exact modes, whatever the umask."""

import os
import tempfile
from pathlib import Path


def make_folder(path: Path, mode: int = 0o755) -> Path:
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(mode=mode, exist_ok=True)
    path.chmod(mode)
    return path


def write_file(path: Path, text: str, mode: int = 0o644) -> Path:
    """Replace the file in one step, so that no reader sees half of it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        os.fchmod(descriptor, mode)
    os.replace(draft, path)
    return path
