"""Where a job's output is, and a piece of it."""

import re
from dataclasses import dataclass

PATTERN = re.compile(r"%(\d{0,2})([%AaJjNnstux])")
# What slurmstepd writes to a job's errors when it, or the kernel, has killed something for its memory.
OUT_OF_MEMORY = re.compile(rb"error: (Exceeded (job|step) memory limit|Detected \d+ oom[-_]kill event)")
NO_TASK = 4294967294


@dataclass(frozen=True, slots=True)
class LogPiece:
    data: bytes
    offset: int
    size: int  # of the whole file


def default_log(array: bool) -> str:
    """In the workload's folder. Every attempt appends to it."""
    return "output-%a.log" if array else "output.log"


def log_path(
    pattern: str, *, job_id: int, array_id: int, task: int | None, name: str, user: str, node: str
) -> str:
    """Fill in a file name pattern as slurmstepd does for the batch script."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    numbers = {
        "A": array_id,
        "a": NO_TASK if task is None else task,
        "J": job_id,
        "j": job_id,
        "n": 0,
        "t": 0,
    }
    words = {"%": "%", "N": node, "s": "batch", "u": user, "x": name}

    def fill(found: re.Match[str]) -> str:
        width, letter = found.groups()
        return words[letter] if letter in words else str(numbers[letter]).zfill(min(int(width or 0), 10))

    return PATTERN.sub(fill, pattern)
