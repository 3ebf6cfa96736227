"""Makes the one file that root installs on a node: python3 -m moorage_live.packing moorage-live"""

from __future__ import annotations

import io
import sys
import zipfile
from pathlib import Path

# It ignores the caller's environment, and all but the standard library.
FIRST_LINE = b"#!/usr/bin/python3 -IS\n"
START = "from moorage_live.keeper.main import main\n\nmain()\n"


def packed_keeper() -> bytes:
    """The same sources give the same bytes, so a deployment that changes nothing copies nothing."""
    modules = sorted(Path(__file__).with_name("keeper").glob("*.py"))
    texts = {f"moorage_live/keeper/{path.name}": path.read_text() for path in modules}
    file = io.BytesIO()
    file.write(FIRST_LINE)
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in {"__main__.py": START, "moorage_live/__init__.py": "", **texts}.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return file.getvalue()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python3 -m moorage_live.packing FILE")
    try:
        Path(sys.argv[1]).write_bytes(packed_keeper())
    except OSError as error:
        sys.exit(f"{sys.argv[1]} can't be written: {error.strerror}.")
