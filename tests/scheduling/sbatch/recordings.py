"""The headers of real jobs, read in place from the shared data."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[4] / "shared/data/sbatch"

needs_recordings = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared/data/sbatch is absent")


def recorded_headers() -> dict[str, str]:
    return {
        path.relative_to(FOLDER).as_posix(): path.read_text()
        for path in sorted(FOLDER.rglob("*"))
        if path.is_file() and not path.name.startswith(("LICENSE", "NOTICE", "SOURCE"))
    }
